import json
import subprocess

import pytest

from rankpin.cli import bench as bench_command
from rankpin.cli import tune as tune_command
from rankpin.kernels.bench.attention import AttentionCase
from rankpin.kernels.bench.bench import Result, Timing
from rankpin.kernels.bench.families import FAMILIES, cases_of
from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.bench.telemetry import Reading
from rankpin.kernels.bench.timing import Ratio
from rankpin.kernels.bench.trial import Variant
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.runtime.errors import NoKernel, WrongResult
from rankpin.kernels.runtime.winners import TuningKey
from rankpin.kernels.tuning.search import Candidate, Search
from tests.kernels.machine_code import H100
from tests.release.surface import assert_keeps_keys


@pytest.mark.parametrize(
    ("kernel", "shape", "case"),
    [
        ("gemm", "512", GemmCase(512, 512, 512)),
        ("gemm", "1X2 × 3", GemmCase(1, 2, 3)),
        ("gemm", "1e3x4_096x08", GemmCase(1000, 4096, 8)),
        ("gemm", "8x1x2x3", GemmCase(1, 2, 3, batch=8)),
        ("attention", "32x32/8x1/8192x128", AttentionCase(32, 32, 1, 128, kv_heads=8, keys=8192)),
    ],
)
def test_shapes_as_people_type_them(kernel, shape, case):
    assert cases_of(kernel, [shape], Variant("BF16")) == [case]


@pytest.mark.parametrize("kernel", FAMILIES)
def test_the_shape_in_a_label_can_be_typed_back(kernel):
    for case in (case for group in FAMILIES[kernel].SUITE.values() for case in group):
        (again,) = cases_of(kernel, case.label.split()[:1], Variant())
        assert again.label.split()[0] == case.label.split()[0]


@pytest.mark.parametrize("command", ["bench", "tune"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a kernel"),
        ("gem", "did you mean 'gemm'"),
        ("gemm 4x4", "MxNxK"),
        ("gemm --shape 0x4x4", "sizes start at 1"),
        ("gemm --dtype fp32", "tf32"),
        ("gemm --causal", "for attention"),
        ("gemm --backward", "for attention"),
        ("gemm --deterministic", "for attention"),
        ("attention --deterministic", "add --backward"),
        ("attention 1x4x64x100 --backward", "multiples of 8"),
        ("attention 1x6/4x64x64", "multiple"),
        ("--suite gemm --dtype fp8", "fixes its own cases"),
    ],
)
def test_bad_input_is_refused_before_a_gpu_is_looked_for(rankpin, command, arguments, message):
    done = rankpin(command, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_an_unwritable_file_is_refused_before_any_timing(rankpin, tmp_path):
    assert "cannot write" in rankpin("bench", "gemm", "--out", tmp_path / "no/file.json").stderr


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_without_a_gpu_there_is_one_message(command, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    argv = ["rankpin", command, "--suite", "gemm"]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "GPU" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.fixture
def scripted_gpu(monkeypatch, tmp_path):
    """We run at 100 TFLOP/s; the peer at a quarter of that on the first case, else the same."""

    def bench(case, regime):
        seconds, ratio = case.flops / 1e14, 4.0 if case == GemmCase(1024, 1024, 1024) else 1.0
        ours, peer = Timing("rankpin", seconds, 1e-3), Timing("cuBLAS", seconds * ratio, 1e-3)
        reading = Reading(1755, 2619, 699, 60, ())
        return Result(case, ours, peer, Ratio(ratio, 0.9, 4.1), 0.5, reading)

    monkeypatch.setattr(bench_command, "bench", bench)
    monkeypatch.setattr(bench_command, "current_device", lambda: H100)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("scripted_gpu")
def test_a_suite_is_printed_a_line_to_a_case_and_saved(rankpin, tmp_path):
    lines = [
        " ".join(line.split()) for line in rankpin("bench", "--suite", "gemm").stdout.split("\n")
    ]
    assert "1024x1024x1024 bf16 21.5 µs 100 25.0 4.000 0.90-4.10 50% 1755 699" in lines
    assert any(line.startswith("8192x8192x8192 bf16 portable 11.00 ms") for line in lines)
    (saved,) = (json.loads(path.read_text()) for path in tmp_path.iterdir())
    assert (saved["format"], len(saved["results"])) == (1, 22)
    assert saved["groups"]["regular"] == pytest.approx(
        {"geometric_mean": 4 ** (1 / 12), "lowest": 1}
    )


@pytest.mark.usefixtures("scripted_gpu")
@pytest.mark.parametrize("command", ["bench gemm 640", "bench attention 1x4x256x64"])
def test_bench_keeps_the_releases_keys(rankpin, command):
    assert_keeps_keys(command, json.loads(rankpin(*command.split(), "--json").stdout))


def test_tune_keeps_the_releases_keys(rankpin, monkeypatch):
    key = TuningKey("a problem", "a GPU", "a compiler", "a source")
    found = Search(key, 9, [Candidate(1, HopperConfig(64, 64), 1e-5)])
    monkeypatch.setattr(tune_command, "search", lambda *_: found)
    command = "tune gemm 640 --top 2"
    assert_keeps_keys(command, json.loads(rankpin(*command.split(), "--json").stdout))


@pytest.mark.usefixtures("scripted_gpu")
def test_a_wrong_result_exits_1_without_a_rate(rankpin, monkeypatch):
    def bench(case, regime):
        raise WrongResult("rankpin is wrong")

    monkeypatch.setattr(bench_command, "bench", bench)
    done = rankpin("bench", "gemm")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "rankpin: rankpin is wrong\n")


@pytest.mark.usefixtures("scripted_gpu")
def test_a_suite_skips_what_the_gpu_lacks_but_a_lone_case_fails(rankpin, monkeypatch):
    scripted = bench_command.bench

    def bench(case, regime):
        if case.dtype == "fp8":
            raise NoKernel("the A100 has no fp8")
        return scripted(case, regime)

    monkeypatch.setattr(bench_command, "bench", bench)
    done = rankpin("bench", "--suite", "gemm", "--json")
    assert (len(json.loads(done.stdout)["results"]), done.stderr.count("has no fp8")) == (20, 2)
    assert rankpin("bench", "gemm", "--dtype", "fp8").returncode == 2


@pytest.mark.needs("gpu")
def test_a_real_gemm_is_checked_and_timed_beside_cublas(rankpin):
    (entry,) = json.loads(rankpin("bench", "gemm", "640", "--json").stdout)["results"]
    assert [entry[who]["implementation"] for who in ("ours", "peer")] == ["rankpin", "cuBLAS"]
    assert 0 < entry["ours"]["relative_error"] < 4e-3
    assert entry["ratio"]["low"] <= entry["ratio"]["median"] <= entry["ratio"]["high"]


@pytest.mark.needs("hopper")
def test_without_a_kernel_the_vendor_runs_and_is_named(rankpin):
    done = rankpin("bench", "gemm", "640", "--dtype", "tf32", "--portable", "--json")
    (entry,) = json.loads(done.stdout)["results"]
    assert entry["ours"]["implementation"] == "cuBLAS (fallback: no rankpin kernel)"
    assert entry["ratio"] is None
