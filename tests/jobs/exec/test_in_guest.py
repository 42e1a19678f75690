"""Placement under a real multi-NUMA kernel, and a Slurm with cgroups and a reserved core.

NUMA node n has the cores of CPUs 2n and 2n+1, and node 4 has only memory. GPUs 0 to 3 hang from
nodes 2, 3, 0 and 1. Slurm keeps CPU 7. All of it is emulated, so each command takes seconds.
"""

import compileall
import json
import shutil
import sys

import pytest

from rankpin import cli, common, envs, jobs, mapper
from tests.jobs.ranks import compile_probe, cpus_of, faults, run, said, verdict
from tests.tools.cluster import on_slurm
from tests.tools.guest import booted

pytestmark = [
    *on_slurm,
    pytest.mark.needs("qemu-system-x86_64", "busybox", "cpio", "depmod", "gcc", "numactl"),
    pytest.mark.needs("lstopo-no-graphics", "module:pyhwloc"),
]

PREFERRED, INTERLEAVE = 1, 3  # the kernel's numbers for memory policies
THREADS = [[[4], [5]], [[6]], [[0], [1]], [[2], [3]]]  # of four ranks, the CPUs of each
NODES = [[2], [3], [0], [1]]

READ_BY_EACH_SOURCE = """
import json
from rankpin.mapper.topology.live import SOURCES, discover
print(json.dumps({source: discover(source).to_json() for source in SOURCES}))
"""
BIND_LATE = """
import json, os, threading
from rankpin.mapper import bind
from rankpin.mapper.binding.observe import observe
early = bytearray(b"x") * (16 << 20)
threading.Thread(target=threading.Event().wait, daemon=True).start()
bind(local_rank=0, local_size=4)
print(json.dumps(observe().to_json()))
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    compile_probe(folder)
    (folder / "sources.py").write_text(READ_BY_EACH_SOURCE)
    (folder / "late.py").write_text(BIND_LATE)
    # A compiled copy: an editable install may have no bytecode, and compiling in there is slow.
    for part in (cli, common, envs, jobs, mapper):
        shutil.copytree(part.__path__[0], folder / part.__name__.replace(".", "/"))
    compileall.compile_dir(folder / "rankpin", quiet=1)
    variables = (f"PYTHONPATH={folder}", "RANKPIN_TOPOLOGY_SOURCE=sysfs")
    with booted(folder, *variables) as machine:
        yield machine


@pytest.fixture(scope="module")
def sources(guest):
    done = guest.run(f"{sys.executable} sources.py")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def column(ranks, key):
    return [rank[key] for rank in ranks]


def batch(guest, *flags):
    """Write a script out here, as on a login node, and run it in there."""
    script = run("rankpin", "script", "-N", 1, *flags, "--", guest.folder / "probe")
    assert script.returncode == 0, script.stderr
    (guest.folder / "job.sh").write_text(script.stdout)
    return said(
        guest.run("sbatch --quiet --wait --output=job.out job.sh; s=$?; cat job.out; exit $s")
    )


def test_the_live_sources_agree(sources):
    nodes = {name: node | {"source": ""} for name, node in sources.items()}
    assert nodes["pyhwloc"] == nodes["lstopo"] == nodes["sysfs"]
    node = nodes["sysfs"]
    assert column(node["numa"], "cpus") == ["0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15", ""]
    assert column(node["gpus"], "cpus") == [node["numa"][n]["cpus"] for [n] in NODES]


def test_interleaved_memory_reaches_each_of_a_ranks_nodes(guest):
    [rank] = said(guest.run("taskset -c 2-5 rankpin exec --memory interleave ./probe"))
    assert (rank["policy"], rank["pages"]) == (INTERLEAVE, [1, 2])


def test_bind_moves_the_threads_and_pages_that_a_program_has_already(guest):
    [seen] = said(guest.run(f"numactl --preferred=0 {sys.executable} late.py"))
    assert column(seen["threads"], "cpus") == [[4, 5]] * 2
    assert (seen["policy"], seen["nodes"]) == ("preferred", [2])
    assert seen["pages_kib"][2] > 0.95 * sum(seen["pages_kib"])


def test_check_fails_pages_and_cpus_that_are_in_the_wrong_place(guest):
    wrong = "rankpin exec --gpus 0 -c 2 numactl --all --membind=4 -C 0 rankpin check --json"
    kinds = [kind for _, kind in faults(verdict(guest.run(wrong), 1))]
    assert kinds == ["cpus", "distance", "pages", "policy"]


def test_the_exec_script_avoids_the_reserved_core_and_hides_no_device(guest):
    ranks = batch(guest, "-n", 4, "--gpus-per-node=4")
    assert column(ranks, "policy") == [PREFERRED] * 4
    assert (column(ranks, "threads"), column(ranks, "pages")) == (THREADS, NODES)
    assert column(ranks, "gpus") == ["0", "1", "2", "3"]
    assert column(ranks, "devices") == [[0, 1, 2, 3]] * 4


def test_the_native_script_does_the_same_without_rankpin(guest, sources):
    node = guest.folder / "node.json"
    node.write_text(json.dumps(sources["sysfs"]))
    ranks = batch(guest, "-n", 4, "--native", f"--topology={node}", "--cpus=0-6,8-14")
    assert (column(ranks, "threads"), column(ranks, "pages")) == (THREADS, NODES)
    assert column(ranks, "gpus") == ["0", "1", "2", "3"]
    assert column(ranks, "devices") == [[0, 1, 2, 3]] * 4


def test_a_job_on_a_shared_node_counts_the_gpus_that_its_cgroup_allows(guest):
    ranks = batch(guest, "-n", 2, "--shared", "-c", 2, "--gpus-per-node=2")
    assert column(ranks, "devices") == [[2, 3]] * 2
    assert column(ranks, "gpus") == ["0", "1"]
    assert (cpus_of(ranks), column(ranks, "pages")) == ([(0, 1), (2, 3)], [[0], [1]])


def test_ranks_that_each_see_only_their_own_gpu_still_move_beside_it(guest):
    job = "salloc --quiet --exclusive --gpus-per-node=4"
    ranks = said(guest.run(f"{job} srun -n 4 --gpus-per-task=1 rankpin exec --strict ./probe"))
    assert column(ranks, "gpus") == ["0"] * 4
    by_device = sorted(ranks, key=lambda rank: rank["devices"])
    assert column(by_device, "devices") == [[0], [1], [2], [3]]
    assert (column(by_device, "threads"), column(by_device, "pages")) == (THREADS, NODES)


def test_an_io_server_takes_one_core_and_each_gpu_rank_stays_beside_its_gpu(guest):
    server = "--group=1 -c 1 --gpus-per-rank none"
    ranks = batch(guest, "--gpus-per-node=4", "--strict", "--group=4", server)
    assert column(ranks, "gpus") == ["0", "1", "2", "3", ""]
    assert column(ranks[:4], "pages") == NODES
    assert sorted(cpu for cpus in cpus_of(ranks) for cpu in cpus) == list(range(7))


def test_tasks_in_slots_each_sit_beside_a_gpu_of_their_own(guest):
    meet = "./probe; touch slot-$CUDA_VISIBLE_DEVICES; until [ -e slot-3 ]; do sleep 1; done"
    tasks = said(guest.run(f"seq 5 | xargs -P5 -n1 rankpin exec --slots 4 sh -c '{meet}'"))
    assert len(tasks) == 5
    assert {task["gpus"]: task["pages"] for task in tasks} == dict(zip("0123", NODES, strict=True))


def test_check_sees_a_throttled_quota_and_samples_a_large_programs_pages(guest):
    (guest.folder / "hog.py").write_text("x = b'x' * (160 << 20); print(flush=True)\nwhile x: pass")
    script = f"""
        group=/sys/fs/cgroup/throttled; mkdir $group; ready=$(mktemp -u); mkfifo $ready
        numactl --interleave=1,3 {sys.executable} -S hog.py >$ready &
        read -r <$ready; echo 25000 100000 >$group/cpu.max; echo $! >$group/cgroup.procs
        rankpin check --json --watch 2s --pid $!; status=$?
        kill $!; exit $status
    """
    checked = verdict(guest.run(script), 0)
    [rank] = checked["ranks"]
    [throttled] = [each for each in checked["advice"] if each["kind"] == "throttled"]
    assert "quota of 0.25 CPUs" in throttled["message"]
    assert throttled["loss"] > 0.5
    assert (rank["policy"], rank["nodes"]) == ("interleave", [1, 3])
    assert rank["pages_kib"][1] / sum(rank["pages_kib"]) == pytest.approx(0.5, abs=0.1)
