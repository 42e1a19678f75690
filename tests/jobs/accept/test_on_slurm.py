"""Faults injected into a Slurm cluster whose nodes have a network of their own."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.jobs.accept import faults
from tests.tools.cluster import WITH_SLURM, on_slurm, started
from tests.tools.waiting import until

pytestmark = [*on_slurm, pytest.mark.needs("module:mpi4py", "tc")]

# All nodes share this machine's cores, so only gross differences mean anything.
ACCEPT = ("rankpin", "accept", "--json", "--out=out", "--level=quick", "--duration=0.1")
ACCEPT += ("--tolerance=80%",)


@pytest.fixture(scope="module")
def cluster():
    with started(NETWORK="1", NODES="4") as own:
        yield own


def accept(cluster, folder, *flags, before=(), env=None):
    done = cluster.run(*before, *ACCEPT, *flags, cwd=folder, env=env, timeout=600)
    assert done.stdout, done.stderr
    document = json.loads(done.stdout)
    assert done.returncode == (1 if document["exclude"] else 0)
    outcomes = {n["host"]: " ".join([n["verdict"], *n["reasons"]]) for n in document["nodes"]}
    return document, outcomes


def signal_slurmd(cluster, host, number):
    pid = Path(cluster.environment["SLURM_TEST_DIR"], f"slurmd.{host}.pid").read_text().strip()
    assert cluster.run("sh", "-c", f"kill -{int(number)} {pid}").returncode == 0


def test_a_killed_run_takes_over_its_job_and_gives_up_on_one_that_never_starts(cluster, tmp_path):
    def jobs():
        return cluster.run("squeue", "--noheader", "--states=all", "--format=%T").stdout.split()

    before = len(jobs())
    with cluster.popen(*ACCEPT, "-w", "n1", "--directive=hold", cwd=tmp_path) as first:
        until(lambda: list(tmp_path.glob("out/hosts/n1/job.json")))
        os.killpg(first.pid, signal.SIGKILL)
    _, outcomes = accept(cluster, tmp_path, "--queue-timeout=1")
    assert outcomes == {"n1": "untested its job had not started after 1 s (JobHeldUser)"}
    assert len(jobs()) == before + 1
    assert "PENDING" not in jobs()


def test_a_refused_partition_is_bad_input_and_no_verdict(cluster, tmp_path):
    done = cluster.run(*ACCEPT, "-w", "n[1-2]", "-p", "nowhere", cwd=tmp_path)
    assert done.returncode == 2
    assert "invalid partition" in done.stderr


def test_in_an_allocation_a_shaped_link_is_traced_to_its_node(cluster, tmp_path):
    shape = WITH_SLURM.with_name("shape-link.sh")
    assert cluster.run(shape, "60mbit", "n2").returncode == 0
    document, outcomes = accept(cluster, tmp_path, before=("salloc", "--quiet", "-w", "n[1-3]"))
    assert cluster.run(shape, "100gbit", "n2").returncode == 0
    assert (outcomes["n1"], outcomes["n3"]) == ("pass", "pass")
    assert outcomes["n2"].startswith("fail link: ")
    assert [link["hosts"][1] for link in document["links"] if link["round"] == "alone"] == ["n2"]


def test_submitted_a_node_that_is_down_hung_or_slow_costs_only_its_own_verdict(cluster, tmp_path):
    cluster.run("scontrol", "update", "nodename=n2", "state=down", "reason=no power")
    signal_slurmd(cluster, "n3", signal.SIGSTOP)
    slow = faults.planted(tmp_path, faults.SLOW_MEMORY, "n4")
    try:
        document, outcomes = accept(cluster, tmp_path, "-w", "n[1-4]", "--timeout=30", env=slow)
    finally:
        signal_slurmd(cluster, "n3", signal.SIGCONT)
        cluster.run("scontrol", "update", "nodename=n2", "state=resume")
    assert outcomes["n1"] == "pass"
    assert outcomes["n2"] == "untested Slurm has n2 as down (no power)"
    assert outcomes["n3"].startswith("untested ")
    assert outcomes["n4"].startswith("fail bandwidth: ")
    assert document["exclude"] == "n[2-4]"
    (drain,) = document["drain"]
    assert "drain" not in cluster.run("sinfo").stdout
    assert cluster.run("sh", "-c", drain).returncode == 0
    assert "n4 rankpin accept: bandwidth" in cluster.run("sinfo", "-ho", "%N %E").stdout
