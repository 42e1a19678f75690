import json
import subprocess

import pytest

from rankpin.mapper import plan
from tests.jobs.launch.ranks import MPI4PY_RANK, cpus_of, faults, said, verdict
from tests.tools.cluster import on_slurm
from tests.tools.waiting import until

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.hydra", "mpicc.mpich", "module:mpi4py")]

ONE_NODE = ("salloc", "--quiet", "--exclusive", "--nodes=1", "--gpus-per-node=4")
TWO_NODES = (*ONE_NODE, "--nodes=2")
CHECK = ("rankpin", "check", "--json")


@pytest.fixture(autouse=True)
def open_mpi(monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")


@pytest.mark.parametrize("binding", ["none", "cores"])
def test_mpi4py_ranks_read_the_plan_however_srun_bound_them(cluster, crossed, binding):
    srun = ("srun", "-n", 2, "--mpi=pmix", f"--cpu-bind={binding}")
    done = cluster.run(*ONE_NODE, *srun, *crossed.exec, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_nodes_with_unequal_rank_counts_each_plan_for_their_own(cluster, crossed, probe):
    ranks = said(cluster.run(*TWO_NODES, "srun", "-n", 3, *crossed.exec, probe))
    assert cpus_of(ranks) == crossed.cpus(2) + crossed.cpus(1)
    assert [rank["gpus"] for rank in ranks] == ["0,1", "2,3", "0,1,2,3"]


def test_jobs_that_share_a_node_keep_to_their_own_cores(cluster, probe):
    srun = ("srun", "--quiet", "--nodelist=n1", "-n", 1, "--cpu-bind=none", "rankpin", "exec")
    with cluster.popen(*srun, probe, 60, stdout=subprocess.PIPE) as other:
        [theirs] = cpus_of([json.loads(other.stdout.readline())])
        [ours] = cpus_of(said(cluster.run(*srun, probe)))
        cluster.run("scancel", "--partition=debug")
    assert len(theirs) == len(ours) == 1
    assert theirs != ours


def test_gpus_that_srun_dealt_are_kept_on_separate_cores(cluster, crossed, probe):
    srun = ("srun", "-n", 2, "--cpu-bind=none", "--gpu-bind=map_gpu:3,0")
    ranks = said(cluster.run(*ONE_NODE, *srun, *crossed.exec, probe))
    assert [rank["gpus"] for rank in ranks] == ["3", "0"]
    assert sorted(cpus_of(ranks)) == sorted(crossed.cpus())


@pytest.mark.parametrize("mpiexec", ["mpiexec.hydra", "mpiexec.openmpi --oversubscribe"])
def test_an_mpis_launcher_inside_a_job_is_the_one_that_counts(cluster, crossed, probe, mpiexec):
    done = cluster.run(*TWO_NODES, *mpiexec.split(), "-n", 4, *crossed.exec, probe)
    assert sorted(cpus_of(said(done))) == sorted(crossed.cpus() * 2)


@pytest.mark.parametrize("job", [(), (*TWO_NODES, "--cpus-per-task=2")], ids=["login", "job"])
def test_run_uses_srun_with_the_mpi_that_the_program_needs(cluster, mpich_probe, job):
    ranks = said(cluster.run(*job, "rankpin", "run", "-N", 2, "-n", 4, mpich_probe))
    assert [rank["world"] for rank in ranks] == [4] * 4
    first, second, _, _ = map(set, cpus_of(ranks))
    assert first.isdisjoint(second)


def test_run_inside_an_interactive_step_does_not_wait_for_it(cluster, probe):
    ranks = said(cluster.run("srun", "-n", 1, "-c", 2, "rankpin", "run", "-n", 2, probe))
    assert [rank["rank"] for rank in ranks] == [0, 1]


def test_run_check_hears_from_both_nodes(cluster, crossed, probe, tmp_path):
    run = ("rankpin", "run", "-N", 2, "-n", 3, crossed.flag, "--check", "--json", probe, 0.5)
    ranks = verdict(cluster.run(*TWO_NODES, *run, cwd=tmp_path), 0)["ranks"]
    assert [rank["host"] for rank in ranks] == ["n1", "n1", "n2"]
    assert [tuple(rank["cpus"]) for rank in ranks] == crossed.cpus(2) + crossed.cpus(1)
    assert list(tmp_path.iterdir()) == []


def test_failures_come_with_slurms_own_message(cluster):
    run = ("rankpin", "run", "--launcher=srun", "-n", 2)
    failed = cluster.run(*run, "sh", "-c", '[ "$SLURM_PROCID" = 0 ] || exit 3; exec sleep 300')
    assert failed.returncode
    assert "task 1: Exited with exit code 3" in failed.stderr
    cluster.wait()
    refused = cluster.run(*run, "--launcher-arg=--partition=none", "true")
    assert refused.returncode
    assert "Invalid partition name" in refused.stderr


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


def test_check_of_an_unknown_job_gives_slurms_words(cluster):
    done = cluster.run(*CHECK, "--job", 99999)
    assert done.returncode == 2
    assert "Invalid job id" in done.stderr


def test_doctor_shows_the_clusters_version_and_plugins(cluster):
    done = cluster.run("rankpin", "doctor", "--json")
    checks = {check["subject"]: check for check in verdict(done, 0)["checks"]}
    assert cluster.run("srun", "--version").stdout.split()[1] in checks["Slurm"]["detail"]
    assert "TaskPlugin=task/affinity" in checks["Slurm plugins"]["detail"]
    assert "--mpi=pmix for Open MPI" in checks["srun --mpi"]["fix"]
