import json

import pytest

from rankpin.mapper import plan
from tests.jobs.ranks import ONE_NODE, TWO_NODES, faults, verdict
from tests.tools.cluster import on_slurm
from tests.tools.waiting import until

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.hydra", "mpicc.mpich", "module:mpi4py")]

CHECK = ("rankpin", "check", "--json")


@pytest.fixture(autouse=True)
def open_mpi(monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")


def test_run_check_hears_from_both_nodes(cluster, crossed, probe, tmp_path):
    run = ("rankpin", "run", "-N", 2, "-n", 3, crossed.flag, "--check", "--json", probe, 0.5)
    ranks = verdict(cluster.run(*TWO_NODES, *run, cwd=tmp_path), 0)["ranks"]
    assert [rank["host"] for rank in ranks] == ["n1", "n1", "n2"]
    assert [tuple(rank["cpus"]) for rank in ranks] == crossed.cpus(2) + crossed.cpus(1)
    assert list(tmp_path.iterdir()) == []


def test_check_tells_one_world_from_many(cluster, crossed):
    def checked(plugin):
        srun = ("srun", "-n", 2, f"--mpi={plugin}")
        return cluster.run(*ONE_NODE, *srun, *crossed.exec, *CHECK, crossed.flag)

    assert len(verdict(checked("pmix"), 0)["ranks"]) == 2
    separate = verdict(checked("none"), 1)
    assert faults(separate) == [(0, "world"), (1, "world")]
    assert "--mpi=pmix" in separate["findings"][0]["message"]


def test_check_holds_sruns_masks_to_a_saved_plan(cluster, crossed, tmp_path):
    def checked(cpus):
        masks = ",".join(hex(1 << cpu) for [cpu] in cpus)
        srun = ("srun", "-n", 2, f"--cpu-bind=mask_cpu:{masks}")
        return cluster.run(*ONE_NODE, *srun, *CHECK, "--no-mpi", f"--plan={saved}")

    saved = tmp_path / "plan.json"
    saved.write_text(json.dumps(plan(crossed.node, ranks=2).to_json()).replace("CUDA_", "NO_"))
    assert verdict(checked(crossed.cpus()), 0)["ok"]
    assert faults(verdict(checked(crossed.cpus()[::-1]), 1)) == [(0, "cpus"), (1, "cpus")]


@pytest.mark.parametrize("wrong", [False, True])
def test_check_reaches_a_running_job_by_its_id(cluster, crossed, probe, tmp_path, wrong):
    astray = f"taskset -c {crossed.cpus()[0][0]}" * wrong
    script = f"#!/bin/sh\nsrun -n 3 {' '.join(crossed.exec)} {astray} {probe} 300"
    sbatch = ("sbatch", "--parsable", "--exclusive", "--nodes=2", "--output=out")
    job = cluster.run(*sbatch, stdin=script, cwd=tmp_path).stdout.strip()
    out = tmp_path / "out"
    until(lambda: out.exists() and out.read_text().count("rank") == 3)
    checked = verdict(cluster.run(*CHECK, "--job", job, crossed.flag), int(wrong))
    assert [(rank["host"], rank["command"]) for rank in checked["ranks"]] == [
        (host, "probe") for host in ("n1", "n1", "n2")
    ]
    assert ((1, "cpus") in faults(checked)) == wrong


@pytest.fixture
def running(cluster, spin, tmp_path):
    """The id of a two-node job with this line for a script, once so many `spin`s have started."""

    def submit(line, spins):
        sbatch = ("sbatch", "--parsable", "--exclusive", "--nodes=2", "--ntasks=2", "--output=out")
        script = f"#!/bin/sh\n{line.replace('spin', str(spin))}"
        job = cluster.run(*sbatch, stdin=script, cwd=tmp_path).stdout.strip()
        out = tmp_path / "out"
        until(lambda: out.exists() and out.read_text().count("spinning") == spins)
        return job

    return submit


def test_a_job_that_forgot_srun_is_judged_and_its_idle_node_named(cluster, crossed, running):
    job = running(f"taskset -c {crossed.cpus()[0][0]} spin 16 0 300 | cat", spins=1)
    checked = verdict(cluster.run(*CHECK, "--job", job), 1)
    assert faults(checked) == [(0, "oversubscribed")]
    advice = {each["kind"]: each["message"] for each in checked["advice"]}
    assert "`srun spin" in advice["no-launcher"]
    assert "no rank runs on n2" in advice["idle-nodes"]


def test_a_task_in_a_slot_is_not_told_to_use_srun(cluster, running):
    job = running("rankpin exec --slots 2 spin 0 2 300 | cat", spins=1)
    checked = verdict(cluster.run(*CHECK, "--job", job), 0)
    assert [rank["launcher"] for rank in checked["ranks"]] == ["slots"]
    assert "no-launcher" not in [each["kind"] for each in checked["advice"]]


def test_a_watch_finds_a_jobs_ranks_without_their_variables(cluster, running):
    job = running("srun env -i spin 0 2 300", spins=2)
    done = cluster.run("rankpin", "check", "--job", job, "--watch", "2s")
    assert done.returncode == 0, done.stderr
    rows = [line.split()[:2] for line in done.stdout.splitlines() if "3 idle" in line]
    assert rows == [["0", "n1"], ["1", "n2"]]


def test_ranks_of_an_mpiexec_within_the_job_are_each_found_once(cluster, running):
    job = running("mpiexec.hydra -n 2 -ppn 1 sh -c 'env -i spin 0 0 300; true'", spins=2)
    ranks = verdict(cluster.run(*CHECK, "--job", job), 0)["ranks"]
    assert [(rank["host"], rank["launcher"], rank["command"]) for rank in ranks] == [
        (host, "Hydra", "spin") for host in ("n1", "n2")
    ]


def test_check_of_an_unknown_job_gives_slurms_words(cluster):
    done = cluster.run(*CHECK, "--job", 99999)
    assert done.returncode == 2
    assert "Invalid job id" in done.stderr
