import json
import subprocess
from dataclasses import replace

import pytest

from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.workloads.metric import Metric
from tests.jobs.report.sweeps import LATENCY, command, gemm_series, point, repeated, save, study

SIDES = [64, 128, 256, 512, 1024]


def on_cpu(n):
    return 4e-12 * n**3


def fed(n):
    """Level with the CPU at n = 300."""
    return 8.1e-5 + 1e-12 * n**3


def attention_series(device, seconds, batch=1, heads=4, causal=False):
    dtype, element_bytes = {"cpu": ("fp32", 4), "gpu": ("bf16", 2)}[device]
    sizes = {"batch": batch, "heads": heads, "kv_heads": heads, "dim": 128, "causal": causal}
    records = []
    for length in SIDES:
        shape = Shape(queries=length, keys=length, **sizes)
        metric = Metric.of_flops(shape.flops, shape.elements * element_bytes)
        swept = point("attention", device=device, dtype=dtype, length=length, **sizes)
        records += repeated(swept, [seconds(length)] * 3, metric=metric)
    return records


@pytest.fixture
def modelled(rankpin, tmp_path):
    def run(records):
        done = rankpin("model", save(tmp_path / "sweep", records), "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def no_extrap(monkeypatch):
    monkeypatch.setattr("rankpin.cli.model.find_extrap", lambda: None)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.usefixtures("no_extrap")
class TestWithoutExtraP:
    def test_exports_the_time_of_a_call_in_each_repeat(self, rankpin, tmp_path):
        save(tmp_path, gemm_series("cpu", SIDES, on_cpu, ranks=2))
        done = rankpin("model", tmp_path)
        assert (done.returncode, "install rankpin[model]" in done.stderr) == (0, True)
        assert lines_of(tmp_path / "extrap.jsonl")[3] == {
            "params": {"n": 512},
            "callpath": "gemm cpu fp32 n×n×n",
            "metric": "time",
            "value": pytest.approx([on_cpu(512)] * 3),
        }

    def test_a_users_figure_keeps_its_value_and_unit(self, rankpin, tmp_path):
        metric = Metric("zones/s", True)
        save(tmp_path, [r for n in (1, 2) for r in repeated(command(n=n), [7 * n], metric=metric)])
        assert "Extra-P needs 5 values" in rankpin("model", tmp_path).stderr
        lines = lines_of(tmp_path / "extrap.jsonl")
        assert [(each["metric"], each["value"]) for each in lines] == [
            ("zones/s", [7]),
            ("zones/s", [14]),
        ]

    def test_measured_crossing_and_speedups_beside_the_rooflines(self, modelled):
        document = modelled(gemm_series("cpu", SIDES, on_cpu) + gemm_series("fed", SIDES, fed))
        (offload,) = document["offloads"]
        assert offload["transfers"] == "measured"
        assert offload["pays"]["measured"] == {"verdict": "from", "size": pytest.approx(300)}
        assert offload["pays"]["laws"] is None
        flops, moved = 2 * 1024**3, 12 * 1024**2
        largest = offload["sizes"][-1]
        assert largest["speedup"] == pytest.approx(on_cpu(1024) / fed(1024))
        assert largest["roofline_speedup"] == pytest.approx(
            (flops / 1e12) / (flops / 4e14 + moved / 5e10)
        )

    @pytest.mark.parametrize(
        ("factors", "verdict"),
        [([0.5] * 5, "always"), ([2] * 5, "never"), ([0.5, 2, 2, 0.5, 0.5], "from")],
    )
    def test_offloading_pays_from_where_it_leads_for_good(self, modelled, factors, verdict):
        gpu = gemm_series("fed", SIDES, lambda n: on_cpu(n) * factors[SIDES.index(n)])
        (offload,) = modelled(gemm_series("cpu", SIDES, on_cpu) + gpu)["offloads"]
        size = {"always": 64, "never": 1024, "from": pytest.approx(256 * 2.4 ** (1 / 3))}[verdict]
        assert offload["pays"]["measured"] == {"verdict": verdict, "size": size}

    def test_transfers_are_estimated_from_copies_or_said_to_be_left_out(self, modelled):
        records = gemm_series("cpu", SIDES, on_cpu) + gemm_series("gpu", SIDES, fed)
        assert modelled(records)["offloads"][0]["transfers"] == "excluded"
        (offload,) = modelled(records + repeated(point("copy"), [0.1] * 3))["offloads"]
        assert offload["transfers"] == "estimated"
        assert offload["sizes"][0]["gpu_seconds"] == pytest.approx(fed(64) + 12 * 64**2 / 1e10)

    def test_ranks_that_each_solve_a_problem_share_the_time(self, modelled):
        records = gemm_series("cpu", SIDES, on_cpu, ranks=4) + gemm_series("fed", SIDES, fed)
        step = modelled(records)["offloads"][0]["sizes"][0]
        assert step["cpu_seconds"] == pytest.approx(on_cpu(64) / 4)

    def test_the_series_may_come_from_two_sweeps_and_the_same_type_is_preferred(
        self, rankpin, tmp_path
    ):
        cpu = gemm_series("cpu", SIDES, on_cpu) + gemm_series("cpu", SIDES, fed, dtype="fp64")
        folders = save(tmp_path / "a", cpu), save(tmp_path / "b", gemm_series("fed", SIDES, fed))
        text = rankpin("model", *folders).stdout
        assert "Offloading pays from n ≈ 300, transfers included." in text
        assert "CPU: gemm cpu fp32 n×n×n\nGPU: fed-gemm fp32 n×n×n\n" in text

    def test_attention_pairs_with_the_same_problem_in_another_type(self, modelled):
        records = [
            *attention_series("cpu", lambda n: 1e-8 * n**2),
            *attention_series("cpu", lambda n: 1e-12 * n**2, causal=True),
            *attention_series("gpu", lambda n: 8e-4 + 1e-9 * n**2),
            *repeated(point("copy"), [1e-3] * 3),
        ]
        (offload,) = modelled(records)["offloads"]
        assert (offload["parameter"], offload["transfers"]) == ("length", "estimated")
        smallest = offload["sizes"][0]
        assert smallest["cpu_seconds"] == pytest.approx(1e-8 * 64**2)
        copies = 4 * 4 * 64 * 128 * 2 / 1e12  # of Q, K, V and the result
        assert smallest["gpu_seconds"] == pytest.approx(8e-4 + 1e-9 * 64**2 + copies)
        assert offload["pays"]["measured"] == {"verdict": "from", "size": pytest.approx(298, abs=1)}

    def test_series_of_different_problems_are_not_paired_and_it_says_why(self, rankpin, tmp_path):
        """As `device: [cpu, gpu]` gives with each device's default sizes."""
        gpu = attention_series("gpu", fed, batch=4, heads=16)
        done = rankpin("model", save(tmp_path, attention_series("cpu", on_cpu) + gpu), "--json")
        assert json.loads(done.stdout)["offloads"] == []
        assert "differ in batch, heads and kv_heads are not compared" in done.stderr

    def test_bad_requests_get_one_message(self, rankpin, tmp_path):
        done = rankpin("model", save(tmp_path / "flat", study({"auto": 1, "none": 1})))
        assert (done.returncode, "nothing to model" in done.stderr) == (2, True)
        folder = save(tmp_path / "sweep", gemm_series("cpu", SIDES, on_cpu))
        for export in (tmp_path / "missing" / "out.jsonl", folder / "sweep.json"):
            done = rankpin("model", folder, "--export", export)
            assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_too_much_to_fit_is_refused_before_extrap_starts_but_exported(
    rankpin, tmp_path, monkeypatch
):
    monkeypatch.setattr("rankpin.cli.model.find_extrap", lambda: "never started")
    monkeypatch.setattr("rankpin.jobs.report.model.extrap.MAX_POINTS", 4)
    done = rankpin("model", save(tmp_path, gemm_series("cpu", SIDES, on_cpu)))
    assert (done.returncode, "5 points are past the limit of 4" in done.stderr) == (2, True)
    assert len(lines_of(tmp_path / "extrap.jsonl")) == 5


def test_a_broken_extrap_is_reported_with_its_reason(rankpin, tmp_path, monkeypatch):
    program = tmp_path / "extrap"
    program.write_text("#!/bin/sh\necho 'ImportError: numpy' >&2; exit 1\n")
    program.chmod(0o755)
    monkeypatch.setattr("rankpin.cli.model.find_extrap", lambda: str(program))
    done = rankpin("model", save(tmp_path, gemm_series("cpu", SIDES, on_cpu)))
    assert (done.returncode, "failed: ImportError: numpy" in done.stderr) == (2, True)


@pytest.mark.needs("extrap")
@pytest.mark.system
class TestWithExtraP:
    def test_recovers_both_laws_and_their_crossing(self, modelled):
        document = modelled(gemm_series("cpu", SIDES, on_cpu) + gemm_series("fed", SIDES, fed))
        cpu, gpu = document["series"]
        assert cpu["law"]["text"].endswith("4e-12·n^3")
        assert gpu["law"]["text"] == "8.1e-05 + 1e-12·n^3"
        assert gpu["worst_error"] < 1e-6
        (offload,) = document["offloads"]
        assert offload["saving"]["text"] == "-8.1e-05 + 3e-12·n^3"
        assert offload["pays"]["laws"] == {"verdict": "from", "size": pytest.approx(300, abs=1)}

    def test_the_laws_reach_past_the_measured_sizes(self, rankpin, tmp_path):
        sides = [32, 64, 96, 128, 160]
        save(tmp_path, gemm_series("cpu", sides, on_cpu) + gemm_series("fed", sides, fed))
        text = rankpin("model", tmp_path).stdout
        assert "Offloading does not pay at n = 160, transfers included." in text
        assert "By the two laws it pays from n ≈ 300" in text

    def test_laws_that_miss_the_small_sizes_are_not_asked_for_a_crossing(self, modelled):
        """Times from an H100 and its host, where the CPU's law is 58 times too slow at n = 32."""
        sides = [32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096]
        cpu = [2.95, 11.1, 24.5, 28.0, 74.8, 125, 312, 634, 4450, 26600, 213000]
        gpu = [37.1, 38.5, 36.6, 38.3, 39.5, 42.6, 66.7, 95.6, 300, 1160, 4640]
        document = modelled(
            gemm_series("cpu", sides, lambda n: cpu[sides.index(n)] / 1e6)
            + gemm_series("fed", sides, lambda n: gpu[sides.index(n)] / 1e6)
        )
        pays = document["offloads"][0]["pays"]
        assert (round(pays["measured"]["size"]), pays["laws"]) == (148, None)
        assert document["series"][0]["holds_from"] == 384

    def test_fits_strong_scaling_on_a_grid_of_two_parameters(self, modelled):
        records = [
            each
            for nodes in (1, 2, 4, 8, 16)
            for n in (10, 20, 30, 40, 50)
            for each in repeated(command(nodes=nodes, n=n), [3 + 2 * n**2 / nodes], metric=LATENCY)
        ]
        (series,) = modelled(records)["series"]
        assert series["law"]["text"] == "3 + 2·n^2·nodes^(-1)"

    def test_fits_logarithms_and_constants(self, modelled):
        records = [
            replace(each, point=point(kind, nodes=2**power))
            for kind, slope in (("allreduce", 2), ("pingpong", 0))
            for power in range(1, 6)
            for each in repeated(point(), [5 + slope * power], metric=LATENCY)
        ]
        laws = [series["law"]["text"] for series in modelled(records)["series"]]
        assert laws == ["5 + 2·log2(nodes)", "5"]

    def test_extrap_loads_every_file_of_a_mixed_export(self, rankpin, tmp_path, no_extrap):
        records = gemm_series("cpu", SIDES, on_cpu) + gemm_series("fed", SIDES, fed)
        save(tmp_path / "sweep", records + study({"auto": 1}, cases=5))
        rankpin("model", tmp_path / "sweep", "--export", tmp_path / "out.jsonl")
        callpaths = {}
        for path in tmp_path.glob("*.jsonl"):
            argv = ["extrap", "--json", path, "--disable-progress", "--print", "callpaths"]
            printed = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
            callpaths[path.name] = printed.strip().splitlines()
        assert callpaths == {
            "out.jsonl": ["gemm cpu fp32 n×n×n", "fed-gemm fp32 n×n×n"],
            "out.2.jsonl": ["bandwidth"],
        }
