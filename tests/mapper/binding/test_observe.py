import json
import mmap
import os

import pytest

from rankpin.common import procfs
from rankpin.mapper.binding import mempolicy
from rankpin.mapper.binding.observe import Observation, observe
from rankpin.mapper.binding.pages import memory_of, read_numa_maps
from tests.mapper.binding.samples import NODE

MAPS = """\
55d0 {0} file=/usr/bin/app mapped=900 N0=900 kernelpagesize_kB=4
55d1 {0} heap anon=30 dirty=30 N1=10 N3=20 kernelpagesize_kB=4
7f00 {0} file=/anon_hugepage\\040(deleted) huge anon=1 dirty=1 N1=1 kernelpagesize_kB=2048
7f01 bind:0 file=/dev/shm/segment dirty=5 N0=5 kernelpagesize_kB=4
"""


@pytest.mark.parametrize(
    ("written", "policy", "nodes"),
    [
        ("default", "default", ()),
        ("prefer:3", "preferred", (3,)),
        ("prefer (many):1,3", "preferred-many", (1, 3)),
        ("bind=static:1-3", "bind", (1, 2, 3)),
        ("interleave:1,3", "interleave", (1, 3)),
    ],
)
def test_numa_maps_gives_the_policy_and_the_private_pages(written, policy, nodes):
    assert read_numa_maps(MAPS.format(written)) == (policy, nodes, (0, 40 + 2048, 0, 80))


def test_a_kernel_without_numa_has_no_policy():
    assert read_numa_maps("") == (None, (), ())


@pytest.mark.needs("linux")
def test_a_large_process_is_sampled_or_where_that_is_denied_counted(monkeypatch):
    def interleaved(pid, addresses):
        found = nodes_of_pages(pid, addresses)
        pages = (address // mmap.PAGESIZE for address in addresses)
        return [page % 2 if node >= 0 else node for page, node in zip(pages, found, strict=True)]

    def denied(*_):
        raise PermissionError

    pid, nodes_of_pages, _held = os.getpid(), mempolicy.nodes_of_pages, b"x" * (256 << 20)
    counted = read_numa_maps(procfs.read(pid, "numa_maps"))
    monkeypatch.setattr(mempolicy, "nodes_of_pages", denied)
    assert memory_of(pid).pages_kib == pytest.approx(counted.pages_kib, rel=0.05)
    monkeypatch.setattr(mempolicy, "nodes_of_pages", interleaved)
    sampled = memory_of(pid)
    assert sampled.policy == counted.policy
    assert sampled.pages_kib == pytest.approx([sum(counted.pages_kib) / 2] * 2, rel=0.3)


@pytest.mark.needs("linux")
def test_an_observation_says_whose_word_its_gpus_are_and_survives_json(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    told = observe(node=NODE, ask_driver=lambda _: ["0000:41:00.0"])
    guessed = observe(node=NODE, ask_driver=lambda _: None)
    assert (told.gpu_source, told.gpus[0].pci) == ("driver", "0000:41:00.0")
    assert (guessed.gpu_source, guessed.gpus[0].pci) == ("variables", "0000:81:00.0")
    assert set(told.threads[0].cpus) == os.sched_getaffinity(0)
    assert Observation.from_json(json.loads(json.dumps(told.to_json()))) == told
