"""Sweeps on this machine, under a real launcher."""

import json
import os
import sys

import pytest

from rankpin.envs.active import active_identity
from rankpin.jobs.launchers.mpi import mpi_of_mpi4py
from rankpin.jobs.sweep.folder import read_sweep
from rankpin.jobs.sweep.running import devices
from tests.prerequisites import ROOT

pytestmark = pytest.mark.needs("mpiexec", "module:mpi4py", "linux")

QUICK = "repeats: 1\nsamples: 2\nsample_time: 2ms\n"


def test_a_sweep_file_named_like_the_manifest_is_not_overwritten(rankpin, tmp_path):
    file, text = tmp_path / "sweep.json", '{"workloads": [{"kind": "command", "command": "true"}]}'
    file.write_text(text)
    done = rankpin("sweep", file, "--out", tmp_path)
    assert (done.returncode, "choose another --out" in done.stderr) == (2, True)
    assert (file.read_text(), os.listdir(tmp_path)) == (text, ["sweep.json"])


def test_a_record_holds_every_ranks_samples_and_binding(sweep, records, tmp_path, monkeypatch):
    lock = (ROOT / "tests/envs/locks/h100.json").read_text()
    (tmp_path / "spack.lock").write_text(lock)
    monkeypatch.setenv("SPACK_ENV", str(tmp_path))
    workloads = "[{kind: gemm, device: cpu, shape: 64}, pingpong, {kind: allreduce, size: 1K}]"
    done = sweep(f"{QUICK}ranks_per_node: 2\nworkloads: {workloads}")
    assert "3/3" in done.stderr
    assert "gemm cpu fp32 64x64x64" in done.stdout

    gemm, pingpong, allreduce = records()
    assert gemm.metric.flops == 2 * 64**3
    assert gemm.ceilings.flops_per_second > 0
    assert (pingpong.metric.link_bytes, allreduce.metric.link_bytes) == (8, 1024)
    for record in records():
        assert [(rank.rank, len(rank.samples)) for rank in record.ranks] == [(0, 2), (1, 2)]
        assert all(rank.observed.cpus == rank.planned.cpus for rank in record.ranks)
        assert {"rankpin", "mpi", "blas", "kernel"} <= record.versions.keys()
        assert record.spack["lock_hash"] == active_identity().lock_hash is not None
    first, second = (set(rank.observed.cpus) for rank in gemm.ranks)
    assert first.isdisjoint(second) or len(os.sched_getaffinity(0)) == 1
    assert read_sweep(tmp_path / "out").folder.read_node(gemm.node).cpus >= first | second


def test_a_commands_ranks_get_the_axes_and_give_their_own_figures(sweep, records):
    script = "echo FOM 0; sleep 0.3; echo FOM $SCALE$OMP_NUM_THREADS$(env | grep -c RANKPIN_PLAN)."
    workload = {"kind": "command", "command": ["sh", "-c", script], "pattern": r"FOM (\S+)"}
    sweep(
        f"{QUICK}ranks_per_node: 2\nthreads: 3\nenv: {{SCALE: 07}}\nplacement: [auto, none]\n"
        f"workloads: [{json.dumps(workload | {'better': 'lower'})}]"
    )
    bound, unbound = records()
    assert [rank.samples for rank in (*bound.ranks, *unbound.ranks)] == [(731,)] * 2 + [(730,)] * 2
    assert all(rank.observed.cpus == rank.planned.cpus for rank in bound.ranks)
    assert {(rank.observed.cpus, rank.planned) for rank in unbound.ranks} == {
        (tuple(sorted(os.sched_getaffinity(0))), None)
    }


@pytest.mark.system
def test_a_command_may_be_an_mpi_program_and_is_watched_as_it_runs(sweep, records, tmp_path):
    (tmp_path / "app.py").write_text(
        "import os, time; from mpi4py import MPI\n"
        "os.sched_setaffinity(0, os.sched_getaffinity(0) ^ {0, 1} or {0}); time.sleep(1.5)\n"
        "if total := MPI.COMM_WORLD.reduce(21): print('FOM', total)"
    )
    workload = f"kind: command, command: {sys.executable} app.py, pattern: FOM (.*), better: higher"
    sweep(f"{QUICK}ranks_per_node: 2\nworkloads: {{{workload}}}")
    (record,) = records()
    assert [rank.samples for rank in record.ranks] == [(42,), ()]
    assert "cpus" in {mismatch.kind for mismatch in record.mismatches}


@pytest.mark.system
def test_a_point_that_fails_is_recorded_with_its_log_and_the_rest_go_on(
    sweep, records, rankpin, tmp_path
):
    text = f"""
        repeats: 2
        samples: 2
        placement: none
        timeout: 3
        workloads:
          - {{kind: command, command: "sh -c 'echo my last words; test -e mended || exit 3'"}}
          - {{kind: command, command: "sh -c 'echo stuck; sleep 600'"}}
          - {{kind: command, command: ./absent}}
          - {{kind: command, command: echo, pattern: 'FOM (.*)', better: higher}}
          - {{kind: command, command: "{sys.executable} -c 'bytearray(1 << 60)'"}}
          - {{kind: bandwidth, size: [15TiB, 1MiB]}}
    """
    assert "6 of 7 points failed" in sweep(text, status=1).stderr
    expected = [
        ("failed", "sh exited with status 3", "my last words"),
        ("timeout", "no result after 3 s", "stuck"),
        ("failed", "cannot run './absent'", "no such file"),
        ("failed", "the pattern matches nothing", "failed"),
        ("out-of-memory", "exited with status 1", "MemoryError"),
        ("out-of-memory", "each rank needs 15,360.0 GiB", "out of memory"),
    ]
    for record, (status, error, logged) in zip(records(), expected, strict=False):
        assert (record.status, error in record.error) == (status, True), record
        assert logged in (tmp_path / "out" / record.log).read_text()
    assert [record.status for record in records()[6:]] == ["ok", "ok"]
    status = json.loads(rankpin("sweep", "out", "--status", "--json").stdout)
    assert status["counts"] == {"failed": 3, "timeout": 1, "out-of-memory": 2, "ok": 1}

    before = records()
    (tmp_path / "mended").touch()
    first_only = "\n".join(text.splitlines()[:7])
    sweep(first_only, status=1)
    assert records() == before[:1]
    sweep(first_only, "--retry")
    assert [record.status for record in records()] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: [1, 2]\nworkloads: bandwidth", "needs 2 nodes, but there is 1 here; add --submit"),
        ("workloads:\n- {kind: gemm, device: gpu}", "line 2: workloads: gemm needs a GPU"),
        ("workloads: copy", "copy needs a GPU"),
        ("workloads: pingpong", "needs 2 ranks"),
        ("workloads: bandwidth\nplacement: {big: {cores_per_rank: 9999}}", "fits this node"),
        ("workloads: bandwidth\nrepeets: 2", "line 2: unknown key 'repeets'"),
    ],
)
def test_what_cannot_run_is_refused_and_leaves_nothing(sweep, tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(devices, "has_gpu_packages", lambda: False)
    assert message in sweep(text, status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.system
@pytest.mark.needs("mpiexec.hydra", "mpiexec.openmpi")
def test_another_mpis_launcher_stops_the_sweep_and_fails_no_point(sweep, records):
    foreign = "hydra" if mpi_of_mpi4py().name == "Open MPI" else "openmpi"
    done = sweep("ranks_per_node: 2\nworkloads: allreduce", "--launcher", foreign, status=2)
    assert "choose a launcher that suits it" in done.stderr
    assert records() == []


def test_a_dry_run_shows_points_scripts_and_a_bound(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_gpu_packages", lambda: False)
    text = (
        "nodes: [2, 4]\nplacement: [auto, none]\nworkloads: {kind: gemm, shape: [8, 16, 32]}\n"
        "slurm: {time: 1:30:00, points_per_job: 4, jobs_at_once: 1, account: a b}"
    )
    done = sweep(text, "--dry-run")
    assert "`device: auto` runs on the CPU" in done.stderr
    assert done.stdout.count("gemm cpu fp32") == 12
    for directive in ("--array=0-1%1", "--time=1:30:00", '--account="a b"'):
        assert done.stdout.count(f"#SBATCH {directive}\n") == 2
    assert "36 runs to do, at most 18.00 node-hours" in done.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [["--submit"], ["--submit", "--dry-run"], ["--dry-run"]])
def test_a_job_with_gpus_never_falls_back_to_the_cpu(sweep, monkeypatch, flags):
    monkeypatch.setattr(devices, "has_gpu_packages", lambda: False)
    done = sweep("gpus_per_node: 4\nworkloads: gemm", *flags, status=2)
    assert "line 2: workloads: the jobs ask for GPUs, but CuPy is not installed" in done.stderr


def test_a_dry_run_names_the_oversubscribed_points(sweep):
    cpus = len(os.sched_getaffinity(0))
    text = f"threads: [1, {cpus + 1}]\nplacement: [auto, none]\nworkloads: bandwidth"
    done = sweep(text, "--dry-run")
    assert "2 points would be oversubscribed on this node" in done.stderr
    assert done.stdout.count("oversubscribed") == 2
    points = json.loads(sweep(text, "--dry-run", "--json").stdout)["points"]
    assert [point["oversubscribed"] for point in points] == [False, False, True, True]


def test_jobs_take_the_configured_defaults_but_ranks_do_not(sweep, records, tmp_path, monkeypatch):
    monkeypatch.delenv("RANKPIN_NO_CONFIG", raising=False)
    (tmp_path / ".rankpin.yaml").write_text("account: m1\nplacement: {threads-per-rank: 77}")
    text = f"{QUICK}workloads: [{{kind: command, command: 'true'}}, {{kind: bandwidth, size: 1M}}]"
    assert "#SBATCH --account=m1\n" in sweep(text, "--dry-run").stdout
    assert "--no-defaults" in json.loads(sweep(text, "--json").stdout)["best"][0]["command"]
    assert [record.ranks[0].planned.threads == 77 for record in records()] == [False, False]


@pytest.mark.needs("gpu")
def test_a_gpu_record_names_the_kernel_the_gpu_and_its_clocks(sweep, records):
    sweep("repeats: 1\nworkloads: {kind: gemm, shape: 1024}")
    ((rank,),) = (record.ranks for record in records())
    assert rank.gpu.pci in rank.observed.gpus
    assert rank.gpu.sm_clock_mhz > 0
    assert records()[0].implementation == "rankpin"
    assert {"cuda", "cuda_driver", "cupy", "nvrtc"} <= records()[0].versions.keys()
