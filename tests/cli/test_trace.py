"""`rankpin bench --trace`."""

import json

import pytest

from rankpin.cli import trace as trace_command
from rankpin.kernels.matmul import replay

SHAPES = ["gemm 1000x3000x4096", "attention 2x8x1000x128 --causal"]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(trace_command, "has_gpu", lambda: False)


def spans(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("case", SHAPES)
def test_without_a_gpu_the_schedule_is_replayed_and_says_so(rankpin, tmp_path, case):
    done = rankpin("bench", *case.split(), "--trace", tmp_path / "t.json")
    assert done.returncode == 0
    assert "nothing was run or timed" in done.stdout
    assert f"in {len(spans(tmp_path / 't.json')):,} pieces: every step is covered" in done.stdout
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("no_gpu")
def test_a_tile_that_no_block_takes_exits_1(rankpin, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "locate", lambda schedule, tile: (0, 0, 0))
    done = rankpin("bench", "gemm", "1024", "--trace", tmp_path / "t.json", "--json")
    assert done.returncode == 1
    assert any(fault.endswith("none") for fault in json.loads(done.stdout)["faults"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gemm 64 128 --trace t.json", "takes one shape"),
        ("--suite gemm --trace t.json", "takes one shape"),
        ("gemm --trace no/t.json", "cannot write"),
        ("gemm --trace t.png", "names a JSON file"),
    ],
)
def test_bad_requests_leave_no_file(rankpin, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = rankpin("bench", *arguments.split())
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


@pytest.mark.needs("hopper")
@pytest.mark.parametrize("case", SHAPES)
def test_a_real_kernel_is_recorded(rankpin, tmp_path, case):
    done = rankpin("bench", *case.split(), "--trace", tmp_path / "t.json", "--json")
    summary = json.loads(done.stdout)
    assert (summary["mode"], summary["truncated_tracks"]) == ("recorded", 0)
    assert 0 < summary["shares"]["multiply"] < 1  # no closer: other processes may preempt it
    assert {"load", "wait", "multiply", "store"} <= {
        each["name"] for each in spans(tmp_path / "t.json")
    }
