"""Which claims conflict. The claimants are real processes, but this one speaks for them."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.mapper.binding import claims

pytestmark = pytest.mark.needs("linux")


@pytest.fixture
def claim(tmp_path, monkeypatch):
    """Claims for the first or the second of two unrelated processes, and returns the warnings."""

    def as_process(number, lineage, cpus=(0,), gpus=(), strict=False, **environ):
        fields = {"lineage": lineage.split(), "cpus": list(cpus), "gpus": list(gpus)}
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: processes[number].pid)
            return claims.claim(SimpleNamespace(strict=strict, reports=True, **fields), 0, environ)

    monkeypatch.setattr(claims, "FOLDERS", (str(tmp_path),))
    pipe = {"stdin": subprocess.PIPE}
    with subprocess.Popen("cat", **pipe) as first, subprocess.Popen("cat", **pipe) as second:
        processes = (first, second)
        yield as_process


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        ("a:0", "a:0", True),  # a launcher that lies, or the same command twice
        ("a:0", "b:1", True),
        ("a:0", "a:1", False),  # more ranks than cores
        ("a:0", "a:0 b:0", False),  # a launcher inside a rank
        ("a:0 b:0", "a:1 c:0", False),
        ("a:0 b:0", "a:0 c:0", True),
    ],
)
def test_sharing_is_an_overlap_unless_a_plan_intended_it(claim, first, second, overlap):
    assert claim(0, first) == []
    assert bool(claim(1, second)) == overlap


def test_a_gpu_alone_is_enough(claim):
    claim(0, "a:0", [0], ["0000:41:00.0"])
    assert claim(1, "b:0", [1], ["0000:61:00.0"]) == []
    assert "on GPU 0000:41:00.0 of" in claim(1, "b:0", [1], ["0000:41:00.0"])[0]


@pytest.mark.parametrize(
    ("theirs", "overlap"),
    [
        ({"SLURMD_NODENAME": "n2"}, False),
        ({"RANKPIN_CACHE": "/x"}, False),
        ({"TMPDIR": "/x"}, True),
    ],
)
def test_only_another_node_or_cache_keeps_claims_apart(claim, theirs, overlap):
    claim(0, "a:0", SLURMD_NODENAME="n1")
    assert bool(claim(1, "a:0", **theirs)) == overlap


def test_a_later_process_with_the_same_id_inherits_no_claim(claim, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(procfs, "start_time", lambda _: "1")
        claim(0, "a:0")
    assert claim(1, "a:0") == []


def test_a_refused_process_claims_nothing(claim):
    claim(0, "a:0", [0])
    with pytest.raises(RankpinError, match="on CPU 0 of"):
        claim(1, "b:0", [0, 1], strict=True)
    assert claim(0, "a:0", [0, 1]) == []


def test_a_half_written_table_is_started_anew(claim, tmp_path):
    claim(0, "a:0")
    [table] = tmp_path.iterdir()
    table.write_bytes(table.read_bytes()[:20])
    assert claim(0, "a:0") == []
    assert claim(1, "a:0")


def test_without_a_table_the_lack_of_evidence_is_said(claim, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "FOLDERS", (str(tmp_path / "absent"),))
    assert "would go unnoticed" in claim(0, "a:0")[0]
