"""What real scripts do on purpose: none of it is a mistake, and --fix spoils none of it."""

import pytest

from tests.jobs.lint.scripts import LUMI_MASKS, cpus, job, linted, repaired, verdicts

SMALL = "-N1 -n4 -c4"


def fixed(script, site):
    return "".join(new for _, new in repaired(script, site).texts.values()) or script


def test_a_scaling_study_keeps_its_sizes():
    script = job(SMALL, "for t in 2 4 8 16; do OMP_NUM_THREADS=$t srun -c4 ./app; done")
    assert verdicts(linted(script, "dgx-a100")) == ([], ["threads"])
    assert fixed(script, "dgx-a100") == script


def test_a_scaling_study_gets_the_cpus_for_its_largest_size():
    script = job("-N1 -c32", "for t in 4 8 16; do OMP_NUM_THREADS=$t srun -c4 ./app; done")
    assert fixed(script, "dgx-a100") == script.replace("srun -c4", "srun --cpus-per-task=16")


def test_a_mistake_of_every_round_is_corrected():
    script = job(SMALL, "for n in 2 4; do OMP_NUM_THREADS=32 srun -n4 -c4 ./app $n; done")
    assert "OMP_NUM_THREADS=4 srun" in fixed(script, "dgx-a100")


def test_a_correction_for_one_count_of_ranks_is_not_applied_to_all():
    script = job("-N1", "for n in 2 4; do srun -n$n -c32 --gpus-per-task=1 ./app; done")
    assert verdicts(linted(script, "perlmutter"))[0] == ["gpu-isolation"]
    assert fixed(script, "perlmutter") == script


def test_a_launch_that_has_room_for_its_threads_keeps_them():
    script = job(SMALL, "export OMP_NUM_THREADS=16", "srun -c4 ./a", "srun -n1 -c16 ./b")
    assert fixed(script, "dgx-a100") == script.replace("./a", "env OMP_NUM_THREADS=4 ./a")


def test_a_helper_may_inherit_the_threads_of_the_main_launch():
    lines = ["export OMP_NUM_THREADS=7", "srun -n2 python stage.py"]
    assert verdicts(linted(job("-N2", *lines), "frontier"))[0] == ["threads"]
    both = job("-N2", *lines, "srun -n16 -c7 ./app")
    assert verdicts(linted(both, "frontier")) == ([], ["threads"])


@pytest.mark.parametrize(("threads", "mistakes"), [(3, []), (4, ["overlap"])])
def test_the_ranks_of_a_gpu_may_share_a_mask_that_holds_their_threads(threads, mistakes):
    script = job(
        "-N1 --ntasks-per-node=16 --gpus-per-node=8 --exclusive",
        f"export OMP_NUM_THREADS={threads}",
        f"srun --cpu-bind=mask_cpu:{LUMI_MASKS} sh -c"
        " 'ROCR_VISIBLE_DEVICES=$((SLURM_LOCALID % 8)) ./app'",
    )
    assert verdicts(linted(script))[0] == mistakes


def test_the_ranks_of_a_numa_domain_may_share_it():
    script = job("-N1 -n4 --exclusive", "srun --cpu-bind=mask_cpu:ffff,ffff0000 ./app")
    result = linted(script, "perlmutter")
    assert (result.findings, result.advice[0].rule) == ((), "overlap")


@pytest.mark.parametrize(("threads", "mistakes"), [(16, []), (17, ["threads"])])
def test_the_cores_of_an_unknown_node_may_have_two_threads(threads, mistakes):
    script = job("-N1 -n1 -c16", f"OMP_NUM_THREADS={threads} mpirun --map-by socket:PE=8 ./app")
    assert verdicts(linted(script, None))[0] == mistakes


def test_a_step_without_hardware_threads_may_count_on_a_whole_node():
    script = job("-N1 -n1 -c128", "OMP_NUM_THREADS=128 srun --hint=nomultithread ./app")
    result = linted(script, "dgx-a100")
    assert (result.findings, "threads" in verdicts(result)[1]) == ((), True)


def test_gpus_may_be_hidden_from_every_rank():
    script = job("-N1 -n2 -c4", "srun -c4 sh -c 'CUDA_VISIBLE_DEVICES=-1 ./app'")
    assert verdicts(linted(script, "dgx-a100")) == ([], [])


def test_a_partition_may_overrule_exclusive_to_a_user():
    script = job(
        "--partition=big --exclusive=user -N1 -n8", f"srun --cpu-bind=mask_cpu:{LUMI_MASKS} ./app"
    )
    assert verdicts(linted(script, None)) == ([], ["shared-node"])


def test_a_comment_in_an_array_may_hold_any_character():
    lines = ["flags=(", "  -n2  # don't :)", "  -c8", ")", 'srun "${flags[@]}" ./app']
    assert cpus(linted(job("-N1", *lines), "alps-gh200")) == ["0-7", "72-79"]


def test_a_later_component_is_not_judged_by_the_first():
    script = job(f"{SMALL} hetjob -N2 -n16 -c7", "OMP_NUM_THREADS=7 srun --het-group=1 ./app")
    result = linted(script)
    assert (result.findings, result.placements[0].ranks) == ((), None)


@pytest.mark.parametrize(
    "line",
    [
        "python -m pip install deepspeed numpy",
        "python -m train --engine deepspeed data",
        "conda run -n deepspeed python train.py",
        "./train --engine deepspeed data",
    ],
)
def test_deepspeed_as_an_argument_starts_no_workers(line):
    assert linted(job("-N1 --gres=gpu:4 -c8", f"time {line}"), "dgx-a100").launches == 0


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        (["srun ./app", "#SBATCH -N2"], ["late-directive"]),
        (["{% if gpu %}", "#SBATCH -G1", "{% endif %}", "srun ./app"], ["late-directive"]),
        (["sbatch <<END", "#!/bin/sh", "$MORE", "#SBATCH -N2", "END", "srun ./app"], []),
        (["more='", "#SBATCH -N2'", "srun ./app"], []),
        (["srun ./app", "exit 0", "#SBATCH -N2", "it's (too) slow"], []),
    ],
)
def test_directives_that_are_not_meant_for_this_job(lines, advice):
    assert verdicts(linted(job("-N1 -n1", *lines), None)) == ([], advice)


@pytest.mark.parametrize("option", ["--time=$LIMIT", "-N2", "--job-name=it's"])
def test_a_late_directive_stays_if_heeding_it_would_do_harm(option):
    script = job("-N1 -n1", "LIMIT=5", f"#SBATCH {option}", "srun ./app")
    assert verdicts(linted(script, None))[0] == ["late-directive"]
    assert fixed(script, None) == script


@pytest.mark.parametrize(
    "launch",
    [
        "srun -c8 $(which python) run.py",
        "$(command -v srun) -c8 ./app",
        'srun -c8 "$SOLVER_EXE" input',
        "srun -c8 --ntasks-per-node=${SLURM_TASKS_PER_NODE%%(*} ./app",
    ],
)
def test_usual_spellings_are_predicted(launch):
    result = linted(job("-N2 --ntasks-per-node=2 --exclusive", launch), "alps-gh200")
    assert cpus(result) == ["0-7", "72-79"]


def test_a_host_file_in_a_job_of_one_node_can_name_no_other():
    script = job("-N1 --exclusive", "mpirun -machinefile hosts -np 2 --map-by numa ./app")
    assert cpus(linted(script, "alps-gh200")) == ["0-71", "72-143"]


def test_a_job_that_counts_only_nodes_has_them_whole_if_its_launch_needs_that():
    result = linted(job("-N2", "srun -n4 -c112 ./app"), "dgx-h100")
    assert cpus(result) == ["0-55,112-167", "56-111,168-223"]
    assert result.assumptions[0].message.startswith("whole nodes, since")
