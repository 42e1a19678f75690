"""`rankpin accept` on stored results, and on this machine."""

import json
import os
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from rankpin.jobs.accept.page import to_html
from rankpin.jobs.accept.results import FailedTest, Pair, PairResult
from rankpin.jobs.sweep.folder import read_sweep
from tests.jobs.accept import faults
from tests.jobs.accept.fleets import judged, node, save

HOSTILE = "wrong <script>$(reboot) 'x' \x1b[2J"


@pytest.fixture
def stored(tmp_path):
    broken = node("gpu02", 2, failures=[FailedTest("burn", "failed", HOSTILE, None)])
    no_nccl = node("gpu03", 2, failures=[FailedTest("nccl-allreduce", "failed", "no NCCL", None)])
    return save(tmp_path / "out", [node("gpu01", 2), broken, no_nccl, node("gpu04", 2)]).path


def test_every_output_has_the_verdicts(rankpin, stored):
    done = rankpin("accept", "--out", stored)
    assert done.returncode == 1
    assert done.stdout.startswith("4 nodes: 2 pass, 1 fail, 1 untested\n")
    assert "--exclude=gpu[02-03]\n" in done.stdout
    assert "\x1b" not in done.stdout
    *words, reason = shlex.split(done.stdout.splitlines()[-1])
    assert words == ["scontrol", "update", "nodename=gpu02", "state=drain"]
    assert reason.startswith("reason=rankpin accept: burn: wrong <script>$(reboot) 'x'")

    document = json.loads(rankpin("accept", "--out", stored, "--json").stdout)
    assert document["format"] == 1
    assert [each["verdict"] for each in document["nodes"]] == ["pass", "fail", "untested", "pass"]
    assert [len(each["reasons"]) for each in document["nodes"]] == [0, 1, 1, 0]

    suite = ElementTree.parse(stored / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"], []]

    page = (stored / "report.html").read_text()
    assert "<script>" not in page
    assert page.index('id="node-gpu02"') < page.index('id="node-gpu01"')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--level", "standard"], "holds a quick run"),
        (["--level", "quik"], "did you mean 'quick'"),
        (["--duration", "soon"], "--duration: expected a time"),
        (["--tolerance", "0.1"], "a percentage from 1 to 99"),
        (["-N", "2", "-w", "gpu01"], "give only one"),
        (["-w", "gpu[01-"], "expected a host list"),
        (["-w", ""], "expected a host list"),
        (["--baseline", "nowhere"], "holds no results"),
        (["--site", "lumi"], "did you mean 'lumi-g'"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(rankpin, stored, flags, message):
    before = (stored / "accept.json").read_bytes()
    done = rankpin("accept", "--out", stored, *flags)
    assert done.returncode == 2
    assert message in done.stderr
    assert (stored / "accept.json").read_bytes() == before


def test_the_page_has_the_slowest_pairs_and_the_basis_of_each_limit():
    pairs = [
        PairResult(Pair("1", ("a", "b")), 20e9),
        PairResult(Pair("2", ("a", "c")), 2e9),
        PairResult(Pair("3", ("b", "c")), None, "no <route>"),
    ]
    page = to_html(judged([node(host, 0) for host in "abc"], pairs, links="pairs"))
    assert re.findall(r"<tr><td>(. and .)</td>", page) == ["b and c", "a and c", "a and b"]
    assert "no &lt;route&gt;" in page
    assert "<td>20.0% under the fleet median of 20.0 GB/s</td>" in page
    assert "2026-01-05 09:00 UTC" in page
    assert "GPU" not in page.partition("<h2>Method")[2]


def test_a_lone_figure_is_not_set_beside_its_own_median():
    assert "from the median" not in to_html(judged([node("a", 0)]))


def test_a_requirement_stays_with_its_folder(rankpin, tmp_path):
    save(tmp_path, [node("a", 0)])
    assert rankpin("accept", "--out", tmp_path).returncode == 0
    assert rankpin("accept", "--out", tmp_path, "--require", "link >= 1 GB/s").returncode == 1
    assert rankpin("accept", "--out", tmp_path).returncode == 1


def accept(folder, *flags, env=None):
    command = ["rankpin", "accept", "--json", "--out", folder / "out", *flags]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, timeout=600)
    (only,) = json.loads(done.stdout)["nodes"]
    assert done.returncode == (0 if only["verdict"] == "pass" else 1)
    return only


@pytest.mark.system
@pytest.mark.needs("module:mpi4py")
def test_a_flipped_bit_fails_until_it_is_retested(tmp_path):
    fault = faults.planted(tmp_path, faults.FLIP_A_BIT_ON_THE_CPU)
    failed = accept(tmp_path, "--gpus-per-node=0", "--level=quick", "--duration=0.1", env=fault)
    assert failed["verdict"] == "fail"
    assert "1 word wrong, in bits 0x00000001" in failed["reasons"][0]
    assert accept(tmp_path) == failed
    assert "result: burn" not in (tmp_path / "out/report.html").read_text()
    passed = accept(tmp_path, "--retry")
    assert (passed["verdict"], passed["reasons"]) == ("pass", [])
    assert [figure["test"] for figure in passed["figures"]] == ["gemm", "bandwidth"]
    assert "result: burn, gemm and bandwidth." in (tmp_path / "out/report.html").read_text()
    assert list(tmp_path.glob("out/earlier/*/1/result.json"))
    results = read_sweep(tmp_path / "out/hosts" / passed["host"]).results
    assert all(rank.planned for each in results for rank in each.records[0].ranks)


@pytest.mark.system
@pytest.mark.needs("gpu", "module:mpi4py")
def test_a_flipped_bit_fails_and_names_the_gpu(tmp_path):
    found = accept(tmp_path, env=faults.planted(tmp_path, faults.FLIP_A_BIT_ON_THE_GPU))
    assert found["verdict"] == "fail"
    assert f"wrong result on GPU {found['gpus'][0]['pci']}" in found["reasons"][0]
    assert "1 word wrong, in bits 0x00000001" in found["reasons"][0]


@pytest.mark.system
@pytest.mark.needs("gpu", "module:mpi4py")
def test_a_rival_process_fails(tmp_path):
    code = "import cupy, sys; cupy.zeros(1); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as rival:
        rival.stdout.readline()
        reasons = "\n".join(accept(tmp_path)["reasons"])
    assert "already in use by process" in reasons
    assert "used it during the burn" in reasons
