"""Both forms of `rankpin script`, on a real two-node Slurm."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from rankpin.mapper import load_node, plan
from rankpin.mapper.topology.loading import read_node
from tests.jobs.slurm.ranks import PROGRAM, crossed_node, reports
from tests.tools.cluster import on_slurm

pytestmark = on_slurm
both_forms = pytest.mark.parametrize("form", [(), ("--native",)], ids=["exec", "native"])

PLACE = ("SLURM_NODEID", "SLURM_LOCALID")
TEXTS = [
    "a b",
    "it's",
    '"q"',
    "$(touch x)",
    "`touch x`",
    "100%j",
    "\n#SBATCH -N9\ntouch x",
    "",
    "\\",
]
WORLD = """
import os
from mpi4py import MPI
world = MPI.COMM_WORLD
places = world.gather((os.environ["SLURMD_NODENAME"], *os.sched_getaffinity(0)))
if world.rank == 0:
    print("world", world.size, len(set(places)))
"""


def script(cluster, *arguments):
    result = cluster.run("rankpin", "script", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def planned_here(ranks):
    return [list(rank.cpus) for rank in plan(load_node(), ranks=ranks).ranks]


@both_forms
def test_ranks_land_as_planned_whatever_the_job_inherits(cluster, tmp_path, form):
    text = script(cluster, "-N2", "-n4", *form, *PROGRAM)
    inherited = {"SRUN_CPUS_PER_TASK": "9", "SLURM_CPU_BIND": "map_cpu:0"}
    inherited |= {"SLURM_CPUS_PER_TASK": "9", "SLURM_TRES_PER_TASK": "cpu=8"}
    ranks = reports(cluster.batch(text, tmp_path, env=inherited), *PLACE)
    assert [rank["cpus"] for rank in ranks] == planned_here(2) * 2
    assert all(rank["env"]["OMP_NUM_THREADS"] == str(len(rank["cpus"])) for rank in ranks)


def test_unequal_nodes_are_each_planned_in_full(cluster, tmp_path):
    ranks = reports(cluster.batch(script(cluster, "-N2", "-n3", *PROGRAM), tmp_path), *PLACE)
    assert [rank["cpus"] for rank in ranks] == planned_here(2) + planned_here(1)


def test_a_native_script_sets_masks_memory_and_gpus_without_rankpin(cluster, tmp_path):
    node, cpus = crossed_node(tmp_path)
    text = script(cluster, "-N2", "-n4", "--native", "--topology", node, *PROGRAM)
    bare = {"PATH": f"{Path(shutil.which('srun')).parent}:/usr/bin:/bin", "SBATCH_EXPORT": "PATH"}
    ranks = reports(cluster.batch(text, tmp_path, env=bare), *PLACE)
    seen = [(r["cpus"], r["env"]["CUDA_VISIBLE_DEVICES"], r["policy"][:7]) for r in ranks]
    assert seen == [([cpus[0]], "0,1", "prefer:"), ([cpus[1]], "2,3", "prefer:")] * 2
    assert not any(name.startswith("BASH_FUNC") for name in ranks[0]["env"])


def test_two_jobs_on_a_shared_node_keep_to_their_own_cores(cluster, tmp_path):
    meet = 'touch "$SLURM_JOB_ID.up"; until set -- *.up; [ $# = 2 ]; do sleep 0.1; done; '
    program = ("sh", "-c", f'({meet}); exec "$@"', "sh", *PROGRAM)
    options = ("--shared", "-c1", "--directive=nodelist=n1", "--submit")
    for _ in range(2):
        assert cluster.run("rankpin", "script", *options, *program, cwd=tmp_path).returncode == 0
    cluster.wait()
    first, second = (reports(log.read_text())[0]["cpus"] for log in tmp_path.glob("*.out"))
    assert len(first) == len(second) == 1
    assert first != second


@both_forms
@pytest.mark.needs("module:mpi4py")
def test_mpi4py_forms_one_world(cluster, tmp_path, form):
    text = script(cluster, "-N2", "-n4", *form, sys.executable, "-c", WORLD)
    assert "--mpi=pmi" in text
    assert "world 4 4\n" in cluster.batch(text, tmp_path)


@pytest.mark.needs("mpicc.mpich")
def test_a_program_of_another_mpi_gets_its_own_plugin(cluster, tmp_path):
    (tmp_path / "size.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\nint main(void) { int n; MPI_Init(0, 0);"
        ' MPI_Comm_size(MPI_COMM_WORLD, &n); printf("size %d\\n", n); return MPI_Finalize(); }'
    )
    assert cluster.run("mpicc.mpich", "size.c", "-o", "size", cwd=tmp_path).returncode == 0
    text = script(cluster, "-N2", tmp_path / "size")
    assert "--mpi=pmi2" in text
    assert cluster.batch(text, tmp_path).count("size 2\n") == 2


@both_forms
def test_names_paths_and_arguments_stay_text(cluster, tmp_path, form):
    name = """a "b" c's #1 $(touch x) 100% \\"""
    program = tmp_path / "my $(touch x) 'app'\n%j"
    program.write_text('#!/bin/sh\nexec "$@"\n')
    program.chmod(0o755)
    options = ("-J", name, "-o", "the 'log' #1", "--submit", *form)
    texts = [*TEXTS, ":"]
    sent = cluster.run("rankpin", "script", *options, program, *PROGRAM, *texts, cwd=tmp_path)
    cluster.wait()
    shown = cluster.run("squeue", "-h", "-t", "all", "-j", sent.stdout.strip(), "-o", "%D %j")
    assert shown.stdout == f"1 {name}\n"
    assert reports((tmp_path / "the 'log' #1").read_text())[0]["arguments"] == texts
    assert not (tmp_path / "x").exists()


@pytest.mark.needs("/usr/share/lmod/lmod/libexec/lmod")
def test_modules_and_spack_reach_the_ranks(cluster, tmp_path):
    """With Lmod, and a stand-in for Spack that changes the shell as the real one does."""
    (spack := tmp_path / "bin" / "spack").parent.mkdir()
    spack.write_text('#!/bin/sh\necho "export SPACK_ENV=$4"\n')
    spack.chmod(0o755)
    for module in ("gcc/13", "cuda/12.9"):
        (path := tmp_path / f"modules/{module}.lua").parent.mkdir(parents=True)
        path.write_text('append_path("LOADED", myModuleFullName())')
    site = {"SPACK_ROOT": str(tmp_path), "MODULEPATH": str(tmp_path / "modules")}
    site["BASH_ENV"] = "/usr/share/lmod/lmod/init/bash"
    software = ("--module=gcc/13", "--module=cuda", "--spack-env=gpu")
    text = script(cluster, *software, "printenv", "LOADED", "SPACK_ENV")
    assert cluster.batch(text, tmp_path, env=site) == "gcc/13:cuda/12.9\ngpu\n"


@both_forms
def test_a_failed_rank_ends_the_job_and_its_other_ranks(cluster, tmp_path, form):
    program = ("sh", "-c", "[ $SLURM_PROCID = 1 ] && exit 7; exec sleep 987")
    sent = cluster.run("rankpin", "script", "-N2", "--submit", *form, *program, cwd=tmp_path)
    cluster.wait()
    job = sent.stdout.strip()
    assert "JobState=FAILED" in cluster.run("scontrol", "show", "job", job).stdout
    assert "task 1: Exited with exit code 7" in Path(tmp_path, f"slurm-{job}.out").read_text()
    assert "sleep 987" not in cluster.run("ps", "-eo", "args").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "nowhere"], "Invalid partition name specified"),
        (["--directive", "constraint=absent"], "Invalid feature specification"),
        (["--mpi", "pmi3"], "did you mean"),
        (["-o", "absent/%j.out"], "would not create the folder"),
    ],
    ids=str,
)
def test_a_rejected_submission_gives_the_cause(cluster, tmp_path, options, message):
    result = cluster.run("rankpin", "script", "--submit", *options, "true", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert cluster.run("squeue", "--noheader").stdout == ""


def test_a_partitions_node_is_captured(cluster):
    result = cluster.run("rankpin", "topo", "--partition", "debug", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["cores"] == load_node().to_json()["cores"]
    refused = cluster.run("rankpin", "topo", "--partition", "nowhere")
    assert refused.returncode == 2
    assert "Invalid partition name specified" in refused.stderr


def test_an_interrupted_capture_leaves_no_job(cluster):
    waiting = "rankpin topo --partition debug --directive begin=now+1hour & pid=$!"
    queued = 'until [ -n "$(squeue -h)" ]; do sleep 0.1; done'
    cluster.run("bash", "-c", f"{waiting}; {queued}; kill $pid; wait")
    cluster.wait(timeout=20)


@pytest.mark.needs("lstopo-no-graphics")
def test_a_node_without_rankpin_is_captured_by_lstopo(cluster):
    absent = (
        "import sys; sys.executable = '/absent/python';"
        "from rankpin.jobs.slurm.capture import capture; sys.stdout.buffer.write(capture('debug'))"
    )
    printed = cluster.run(sys.executable, "-c", absent).stdout
    assert printed.startswith("<?xml")
    assert read_node(printed.encode(), "captured").cpus == load_node().cpus


@both_forms
def test_groups_run_their_own_programs_in_an_array(cluster, tmp_path, form):
    node, _ = crossed_node(tmp_path)
    server = f"1 -c1 --gpus-per-rank none -- {shlex.join([*PROGRAM, 'io', '{task}'])}"
    job = ("-N2", "--array=7", "-o", "out", "--launcher-arg=--unbuffered", f"--topology={node}")
    text = script(
        cluster, *job, *form, "--group=1", f"--group={server}", *PROGRAM, "$in {task}", ":"
    )
    assert cluster.run("sbatch", stdin=text, cwd=tmp_path).returncode == 0
    cluster.wait()
    ranks = reports((tmp_path / "out").read_text(), *PLACE)
    assert [rank["arguments"] for rank in ranks] == [["$in 7", ":"], ["io", "7"]] * 2
    assert set(ranks[0]["cpus"]).isdisjoint(ranks[1]["cpus"])
