"""Sweeps on a real Slurm: submitted or inside an allocation, and interrupted."""

import json
import subprocess

import pytest

from rankpin.jobs.sweep.folder import read_sweep
from tests.tools.cluster import on_slurm, started
from tests.tools.waiting import until

pytestmark = on_slurm


@pytest.fixture(scope="module")
def shared_cluster():
    with started(EXTRA_CONF="MaxArraySize=2") as cluster:
        yield cluster


def sweep(cluster, counted, *flags, status=0):
    done = cluster.run("rankpin", *counted.arguments, *flags, timeout=180)
    assert done.returncode == status, done.stderr
    return done


def jobs(cluster):
    return cluster.run("squeue", "--noheader", "--array", "--format=%A").stdout.split()


def held_in_a_job(cluster, counted, *numbers):
    counted.write(numbers)
    counted.hold(2)
    sweep(cluster, counted, "--submit", "--no-wait")
    counted.await_hold()
    (job,) = jobs(cluster)
    return job


def test_a_job_or_array_for_each_node_count_within_the_sites_limit(cluster, counted):
    counted.write([1, 2, 3], nodes=[1, 2], slurm={"points_per_job": 1, "time": "0:10:00"})
    dry_run = json.loads(sweep(cluster, counted, "--submit", "--dry-run", "--json").stdout)
    assert ["#SBATCH --array=0-1\n" in script for script in dry_run["scripts"]] == [True, True]
    assert dry_run["node_hours"] == pytest.approx(2 * (1 + 2) / 6)
    assert (jobs(cluster), counted.out.exists()) == ([], False)

    sweep(cluster, counted, "--submit")
    records = [result.records[0] for result in read_sweep(counted.out).results]
    assert [record.figure for record in records] == [1.5, 1.5, 2.5, 2.5, 3.5, 3.5]
    assert len({record.job for record in records}) == 4
    assert [len({rank.host for rank in record.ranks}) for record in records] == [1, 2] * 3
    assert counted.runs() == {1: 2, 2: 2, 3: 2}


@pytest.mark.needs("module:mpi4py")
def test_bound_mpi_ranks_inside_an_allocation(cluster, tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "nodes: 2\nrepeats: 1\nsamples: 2\nsample_time: 2ms\nworkloads: [pingpong, allreduce]"
    )
    cluster.batch("#!/bin/sh\nrankpin sweep sweep.yaml --out out", tmp_path, "--nodes=2")
    for result in read_sweep(tmp_path / "out").results:
        (record,) = result.measured
        assert record.launch[0].endswith("srun")
        assert [(rank.host, len(rank.samples)) for rank in record.ranks] == [("n1", 2), ("n2", 2)]
        assert all(rank.observed.cpus == rank.planned.cpus for rank in record.ranks)


@pytest.mark.parametrize("how", ["scancel", "kill -9", "time limit", "--cancel"])
def test_the_same_command_resumes_an_ended_job(cluster, counted, how):
    job = held_in_a_job(cluster, counted, 1, 2, 3)
    if how == "scancel":
        cluster.run("scancel", job)
    elif how == "kill -9":
        cluster.run("scancel", "--signal=KILL", "--batch", job)
    elif how == "--cancel":
        assert f"stopped job {job}" in sweep(cluster, counted, "--cancel").stderr
    else:
        cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        cluster.wait(timeout=90)  # Slurm looks at limits every 30 s
        assert "TIMEOUT" in sweep(cluster, counted, "--status").stdout
    cluster.wait()
    assert counted.statuses() == ["ok", "pending", "pending"]
    before = counted.records()

    counted.release()
    sweep(cluster, counted, "--submit")
    assert (counted.statuses(), counted.runs()) == (["ok"] * 3, {1: 1, 2: 2, 3: 1})
    assert before.items() <= counted.records().items()


@pytest.mark.parametrize("how", ["suspend", "scancel JOB.STEP"])
def test_a_step_that_slurm_disturbs_is_run_again(cluster, counted, how):
    job = held_in_a_job(cluster, counted, 2)
    if how == "suspend":
        cluster.run("scontrol", "suspend", job).check_returncode()
        state = f"/proc/{counted.held_process()}/status"
        until(lambda: "(stopped)" in cluster.run("cat", state).stdout)
        cluster.run("scontrol", "resume", job)
    else:
        cluster.run("scancel", f"{job}.0")
    until(lambda: counted.runs() == {2: 2})
    counted.release()
    cluster.wait()
    assert (counted.statuses(), counted.runs()) == (["ok"], {2: 2})


def test_the_same_command_resumes_after_a_full_disk(cluster, counted):
    def counts():
        return json.loads(sweep(cluster, counted, "--status", "--json").stdout)["counts"]

    counted.out.mkdir()
    cluster.run("mount", "-t", "tmpfs", "-o", "size=1m", "none", counted.out).check_returncode()
    held_in_a_job(cluster, counted, 1, 2, 3)
    filled = cluster.run("dd", "if=/dev/zero", "of=filler", "bs=1M", "count=2", cwd=counted.out)
    assert "No space left on device" in filled.stderr
    counted.release()
    cluster.wait()
    assert counts() == {"ok": 1, "pending": 2}
    cluster.run("rm", counted.out / "filler")
    sweep(cluster, counted, "--submit")
    assert (counts(), counted.runs()) == ({"ok": 3}, {1: 1, 2: 2, 3: 1})


def test_a_requeued_job_resumes_by_itself(cluster, counted):
    job = held_in_a_job(cluster, counted, 1, 2, 3)
    cluster.run("scontrol", "requeue", job)
    until(lambda: cluster.run("squeue", "--noheader", "--format=%T").stdout == "PENDING\n")
    counted.release()
    assert "submitted job" not in sweep(cluster, counted, "--submit", "--no-wait").stderr
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    cluster.wait(timeout=180)
    assert (counted.statuses(), counted.runs()) == (["ok"] * 3, {1: 1, 2: 2, 3: 1})


def test_living_jobs_are_joined_and_an_edit_submits_only_new_points(cluster, counted):
    job = held_in_a_job(cluster, counted, 1, 2)
    # As if the first command had been killed before it could write down sbatch's answer.
    (about,) = counted.out.glob("jobs/*/job.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"id": None}))
    counted.write([1, 2, 3])
    command = ["rankpin", *counted.arguments, "--submit"]
    rivals = [cluster.popen(*command, stdout=subprocess.DEVNULL) for _ in range(2)]
    until(lambda: counted.statuses() == ["ok", "pending", "ok"])
    assert job in jobs(cluster)
    counted.release()
    assert [rival.wait(60) for rival in rivals] == [0, 0]
    assert counted.runs() == {1: 1, 2: 1, 3: 1}


def test_if_slurm_refuses_one_job_none_is_left(cluster, counted):
    counted.write([1], nodes=[1, 2], slurm={"partition": "absent"})
    assert "nvalid partition" in sweep(cluster, counted, "--submit", status=2).stderr
    assert (jobs(cluster), list(counted.out.glob("jobs/*"))) == ([], [])
