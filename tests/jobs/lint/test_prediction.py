"""What each rank is predicted to get, and what that prediction rests on."""

import json

import pytest

from tests.jobs.lint.scripts import LUMI_JOB, LUMI_MASKS, cpus, job, linted, verdicts

ONE_TASK = "-N2 --ntasks-per-node=1 --gpus-per-node=4 -c128"
MASKS = f"srun --cpu-bind=mask_cpu:{LUMI_MASKS}"


def gpus(result):
    return [rank.gpus for rank in result.placements[-1].ranks]


def threads(result):
    return [rank.threads for rank in result.placements[-1].ranks]


def assumed(result):
    return [each.message for each in result.assumptions]


def test_frontiers_recipe_gives_what_its_guide_shows():
    result = linted(job("-N1", "srun -n8 -c7 --gpus-per-task=1 --gpu-bind=closest ./a"), "frontier")
    assert cpus(result) == [f"{8 * rank + 1}-{8 * rank + 7}" for rank in range(8)]
    assert gpus(result) == [(gpu,) for gpu in (4, 5, 2, 3, 6, 7, 0, 1)]


def test_a_job_may_ask_for_the_reserved_cores():
    result = linted(job("-N1 -S0", "srun -n16 -c4 -m block:block ./a"), "frontier")
    assert cpus(result)[:3] == ["0-3", "4-7", "8-11"]


@pytest.mark.parametrize(
    ("line", "each"),
    [
        ("srun torchrun --standalone --nproc-per-node 4 fit.py", 1),
        ("srun python -u -m torch.distributed.launch --use_env --nproc_per_node=gpu fit.py", 1),
        ("OMP_NUM_THREADS=8 srun accelerate launch --num_processes 8 --num_machines 2 fit.py", 8),
        ("srun apptainer exec --nv a.sif deepspeed --num_gpus 4 fit.py", None),
        ("time torchrun --nproc-per-node=$SLURM_GPUS_ON_NODE fit.py", 1),
    ],
)
def test_a_launcher_inside_a_task_starts_a_worker_for_each_gpu(line, each):
    result = linted(job(ONE_TASK, line), "perlmutter")
    assert (result.launches, result.findings) == (1, ())
    assert (cpus(result), threads(result)) == (["0-127"] * 4, [each] * 4)
    assert gpus(result) == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize("binder", ["srun", "torchrun --nproc-per-node 4 --no-python"])
def test_ranks_under_rankpin_exec_get_its_plan(rankpin, binder):
    planned = json.loads(rankpin("plan", "--site=perlmutter", "-n4", "-c8", "--json").stdout)
    script = job("-N1 -n4 --gpus-per-node=4", f"{binder} rankpin exec -c 8 -- ./app")
    ranks = linted(script, "perlmutter").placements[0].ranks
    assert [(list(rank.cpus), rank.threads, list(rank.gpus)) for rank in ranks] == [
        (rank["cpus"], rank["threads"], [gpu["index"] for gpu in rank["gpus"]])
        for rank in planned["ranks"]
    ]


def test_a_job_that_may_share_its_node_is_predicted_on_an_empty_one():
    script = job("-qshared -n1 -c32 -G1", "srun ./app")
    result = linted(script, "perlmutter")
    assert (cpus(result), gpus(result)) == (["0-15,64-79"], [(3,)])
    assert "an empty node" in assumed(result)[0]
    assert "empty" not in str(assumed(linted(script.replace("shared", "regular"), "perlmutter")))


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ("-n12 -c32", 4),
        ("-n10 --ntasks-per-node=4", 4),
        ("-N2-4 -n6", 3),
        ("-N2 -G8 --gpus-per-task=2", 2),
        ("-N1 --gpus-per-node=4 --ntasks-per-gpu=2", 8),
        ("-N3", 1),
    ],
)
def test_the_ranks_of_a_node_follow_from_the_header(options, ranks):
    assert len(cpus(linted(job(options, "srun ./app"), "perlmutter"))) == ranks


@pytest.mark.parametrize(
    ("line", "known"),
    [
        ("srun -c7 ./mps-wrapper.sh ./app", True),
        ("srun -c7 ./gpu_bind.sh ./app", False),
        ("srun -c7 hwloc-bind core:0 ./app", False),
        ("srun --cpu-bind=none ./wrapper.sh ./app", False),
        ("srun $FLAGS ./app", False),
        ("srun -c $(pick) ./app", False),
        ("mpiexec.hydra ./app", False),
    ],
)
def test_cpus_are_unknown_where_something_unread_is_there_to_set_them(line, known):
    result = linted(job(LUMI_JOB, line))
    assert (cpus(result)[0], bool(result.unevaluated)) == ("1-7" if known else None, True)


def test_a_wrapper_that_cannot_be_read_leaves_only_advice():
    result = linted(job(LUMI_JOB, f"OMP_NUM_THREADS=9 {MASKS} ./wrapper.sh ./app"))
    assert verdicts(result) == ([], ["threads"])
    assert result.advice[0].message.endswith("(unless ./wrapper.sh changes that)")


def test_defaults_are_taken_and_named_unless_values_are_supplied():
    script = job("-N1 -n2", "export OMP_NUM_THREADS=${1:-4}", "srun -c ${WIDTH:-8} ./app")
    result = linted(script, "perlmutter")
    assert (threads(result), cpus(result)[0]) == ([4, 4], "0-3,64-67")
    assert {"the default $1=4", "the default $WIDTH=8"} < set(assumed(result))
    given = {"arguments": ["2"], "variables": {"WIDTH": "2"}, "options": ["-n", "3"]}
    result = linted(script, "perlmutter", **given)
    assert (threads(result), cpus(result)[0]) == ([2, 2, 2], "0,64")
    assert "default $" not in str(assumed(result))


def test_a_functions_default_does_not_stand_in_for_a_computed_argument():
    script = job("-N1 -n2", "run() { OMP_NUM_THREADS=${1:-99} srun -c2 ./app; }", "run $(pick)")
    assert threads(linted(script, "perlmutter")) == [None, None]


def test_thousands_of_undecidable_branches_stay_within_the_limit_on_work():
    branches = [f"if ./probe {i}; then v{i}=1; fi" for i in range(3000)]
    assert cpus(linted(job(LUMI_JOB, *branches, f"{MASKS} ./app")))[0] == "49-55"


def test_explaining(rankpin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text(job("-N1", "OMP_NUM_THREADS=$1 srun -c $WIDTH ./app"))
    given = ["--sbatch=-n 2 --gpus-per-task=1", "--env", "WIDTH=72", "--", "8"]
    result = rankpin("lint", "job.sh", "--site=alps-gh200", "--explain", *given)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert lines[3:5] == [["0", "0-71", "0", "8", "0"], ["1", "72-143", "1", "8", "1"]]
    assert result.stdout.endswith("Found 0 mistakes in 1 launch, and 1 piece of advice.\n")
    assert result.returncode == 0


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--sbatch=2", "no option of sbatch"), ("--sbatch=-J 'a", "quote"), ("--env=A", "NAME=VALUE")],
)
def test_bad_flags(rankpin, tmp_path, flag, cause):
    (tmp_path / "job.sh").write_text(job("-N1", "srun ./app"))
    result = rankpin("lint", tmp_path / "job.sh", flag)
    assert (result.returncode, cause in result.stderr) == (2, True)
