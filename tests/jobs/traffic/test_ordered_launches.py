"""Ranks land where a rank order puts them. Nodes have host names of their own here."""

import json
from pathlib import Path

import pytest

from rankpin.common.idlist import format_ids
from tests.jobs.ranks import TWO_NODES, run, verdict
from tests.tools.cluster import on_slurm, started
from tests.tools.waiting import until

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")]

ORDER = [[3, 0], [1, 2]]
RANK = "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}"
CPUS = "$(sed -n 's/Cpus_allowed_list:.//p' /proc/$$/status)"
WHERE = f'echo "at {RANK} $(hostname) {CPUS} $CUDA_VISIBLE_DEVICES"'


@pytest.fixture(scope="module")
def cluster():
    with started(NETWORK="1") as cluster:
        yield cluster


@pytest.fixture
def order(tmp_path):
    return save(tmp_path, ORDER)


def save(folder, nodes):
    (folder / "order.json").write_text(json.dumps({"format": 1, "nodes": nodes}))
    return f"--rank-order={folder / 'order.json'}"


def places(output):
    lines = [line.split()[1:] for line in output.splitlines() if line.startswith("at ")]
    return {int(rank): tuple(rest) for rank, *rest in lines}


def planned(crossed, nodes=ORDER):
    return {
        rank: (f"n{node + 1}", format_ids(crossed.cpus()[local]), ("0,1", "2,3")[local])
        for node, ranks in enumerate(nodes)
        for local, rank in enumerate(ranks)
    }


@pytest.mark.parametrize("launcher", ["srun", "openmpi", "hydra"])
def test_each_launcher_follows_it_and_check_confirms(cluster, crossed, order, tmp_path, launcher):
    flags = (f"--launcher={launcher}", order, crossed.flag, "--check")
    argv = ("rankpin", "run", *flags, "--", "sh", "-c", f"{WHERE}; sleep 1")
    done = cluster.run(*TWO_NODES, *argv, cwd=tmp_path, timeout=180)
    assert places(done.stdout) == planned(crossed), done.stderr
    assert done.returncode == 0, done.stdout + done.stderr


def test_from_the_login_node_with_unequal_nodes(cluster, crossed, tmp_path):
    flags = (save(tmp_path, [[2, 0], [1]]), crossed.flag, "--launcher-arg=--exclusive")
    flags += ("--launcher=srun", "--launcher-arg=--gpus-per-node=4", "--launcher-arg=--unbuffered")
    done = cluster.run("rankpin", "run", *flags, "--", "sh", "-c", WHERE, timeout=180)
    alone = {1: ("n2", format_ids(crossed.cpus(1)[0]), "0,1,2,3")}
    assert places(done.stdout) == planned(crossed, [[2, 0]]) | alone, done.stderr


def test_check_finds_ranks_that_another_distribution_moved(cluster, order, tmp_path):
    argv = ("rankpin", "run", order, "--launcher-arg=--distribution=cyclic", "--check", "--json")
    done = cluster.run(*TWO_NODES, *argv, "--", "sleep", 1, cwd=tmp_path, timeout=180)
    assert {f["rank"] for f in verdict(done, 1)["findings"] if f["kind"] == "order"} == {2, 3}


@pytest.mark.parametrize("native", [False, True])
def test_both_forms_of_script_need_no_order_file(cluster, crossed, order, tmp_path, native):
    form = [crossed.flag, "--native"] if native else ["--gpus-per-node=4"]
    script = run("rankpin", "script", order, *form, "--", "sh", "-c", WHERE).stdout
    (tmp_path / "order.json").unlink()
    output = cluster.batch(
        script.replace("exec --", f"exec {crossed.flag} --", not native), tmp_path
    )
    assert places(output) == planned(crossed), output


def test_check_of_a_running_job_sees_each_rank_in_its_place(cluster, crossed, order, tmp_path):
    program = ("sh", "-c", f"{WHERE}; exec sleep 300")
    script = run("rankpin", "script", order, "--gpus-per-node=4", "--", *program).stdout
    script = script.replace("exec --", f"exec {crossed.flag} --", 1)
    sbatch = ("sbatch", "--parsable", "--output=out")
    job = cluster.run(*sbatch, stdin=script, cwd=tmp_path).stdout.strip()
    out = tmp_path / "out"
    until(lambda: out.exists() and len(places(out.read_text())) == 4)
    done = cluster.run("rankpin", "check", "--json", "--job", job, crossed.flag)
    cluster.run("scancel", job)
    cluster.wait()
    seen = {r["rank"]: (r["host"], format_ids(r["cpus"])) for r in verdict(done, 0)["ranks"]}
    assert seen == {rank: place[:2] for rank, place in planned(crossed).items()}


@pytest.mark.needs("lmp")
def test_a_recorded_lammps_run_is_ordered_and_rerun(cluster, tmp_path):
    # LAMMPS numbers z fastest, so block order cuts x, across which most is exchanged.
    melt = Path(__file__).with_name("melt.in")
    lammps = f"lmp -in {melt} -log none -var px 2 -var py 1 -var pz 2".split()
    job = ("-N2", "-n4", "--gpus-per-node=4", "--record-traffic=melt.mtx", "--", *lammps)
    patient = {"OMPI_MCA_mpi_yield_when_idle": "1"}
    script = cluster.run("rankpin", "script", *job, cwd=tmp_path).stdout
    assert "rankpin: recorded" in cluster.batch(script, tmp_path, env=patient)

    ordered = run("rankpin", "order", "--traffic=melt.mtx", "-N2", "--json", cwd=tmp_path).stdout
    (tmp_path / "order.json").write_text(ordered)
    document = json.loads(ordered)
    between = document["traffic"]["between"]["nodes"]
    assert between["after"] < 0.7 * between["before"]

    program = ("sh", "-c", f'{WHERE}; exec "$@"', "sh", *lammps)
    flags = ("--rank-order=order.json", "--launcher-arg=--mpi=pmix")
    done = cluster.run(
        *TWO_NODES, "rankpin", "run", *flags, "--", *program, cwd=tmp_path, env=patient, timeout=180
    )
    assert "on 4 procs for 20 steps" in done.stdout, done.stdout + done.stderr
    hosts = {rank: f"n{i + 1}" for i, ranks in enumerate(document["nodes"]) for rank in ranks}
    assert {rank: place[0] for rank, place in places(done.stdout).items()} == hosts


def test_a_sweep_measures_it_as_a_placement(cluster, order, tmp_path, rankpin):
    (tmp_path / "where").write_text(f"{WHERE} >> {tmp_path}/seen")
    (tmp_path / "sweep.yaml").write_text(
        "nodes: 2\nranks_per_node: 2\nrepeats: 1\nplacement: {mine: {rank_order: order.json}}\n"
        "workloads: [{kind: command, command: sh where}]"
    )
    argv = ("rankpin", "sweep", "sweep.yaml", "--out", "results")
    done = cluster.run(*TWO_NODES, *argv, cwd=tmp_path, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    hosts = {rank: place[0] for rank, place in places((tmp_path / "seen").read_text()).items()}
    assert hosts == {3: "n1", 0: "n1", 1: "n2", 2: "n2"}
    [best] = json.loads(rankpin("report", tmp_path / "results", "--json").stdout)["best"]
    assert order.replace("=", " ") in best["command"]
    assert "nodes=(0 1 1 0)" in rankpin("script", "--from", tmp_path / "results").stdout
