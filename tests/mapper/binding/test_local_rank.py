import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.local_rank import find_local_rank
from tests.mapper.binding.samples import variables

# Each launcher's daemon, and the variables that it gives local rank 2 of 3.
LAUNCHERS = {
    "Slurm": ("slurmstepd", "SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=2"),
    "Open MPI": ("orted", "OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3"),
    "Hydra": ("hydra_pmi_proxy", "MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3"),
    "PALS": ("palsd", "PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=3"),
    "jsrun": ("jsmd", "JSM_NAMESPACE_LOCAL_RANK=2 JSM_NAMESPACE_LOCAL_SIZE=3"),
    "Flux": ("flux-shell", "FLUX_TASK_LOCAL_ID=2 FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=1"),
    "mpirun_rsh": ("mpispawn", "MV2_COMM_WORLD_LOCAL_RANK=2 MV2_COMM_WORLD_LOCAL_SIZE=3"),
    "torchrun": ("pt_elastic", "LOCAL_RANK=2 LOCAL_WORLD_SIZE=3"),
}


def place(pid, environ):
    local = find_local_rank(pid, environ)
    return local.launcher.name, local.index, local.size


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_variables_suffice_where_the_launcher_is_out_of_sight(launcher):
    assert place(0, variables(LAUNCHERS[launcher][1])) == (launcher, 2, 3)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.permutations(LAUNCHERS, 2)))
def test_the_innermost_launcher_wins(processes, outer, inner):
    pid = processes.start(LAUNCHERS[outer][0])
    daemon = processes.start(LAUNCHERS[inner][0], pid, LAUNCHERS[outer][1])
    wrapper = processes.start("bash", daemon, LAUNCHERS[inner][1])
    pid = processes.start("rankpin", wrapper)
    assert place(pid, processes.table[pid].environ) == (inner, 2, 3)
    assert find_local_rank(pid, processes.table[pid].environ).daemon == daemon


def test_slurm_comes_last_where_ancestors_cannot_tell():
    stale = "SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1"
    assert place(0, variables(f"{stale} {LAUNCHERS['Hydra'][1]}")) == ("Hydra", 2, 3)


def test_the_users_own_variables_override_a_launchers(processes):
    told = "RANKPIN_LOCAL_RANK=1 RANKPIN_LOCAL_SIZE=8"
    pid = processes.start("rankpin", processes.start("orted"), f"{LAUNCHERS['Open MPI'][1]} {told}")
    assert place(pid, processes.table[pid].environ) == ("manual", 1, 8)


@pytest.mark.parametrize("text", ["", "SLURM_LOCALID=0 SLURM_JOB_ID=7", "LOCAL_RANK=0"])
def test_a_batch_shell_or_a_plain_process_is_alone(text):
    assert place(0, variables(text)) == ("none", 0, 1)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=12))
def test_each_node_finds_its_own_count_in_slurms_list(counts):
    runs = [(count, len(list(same))) for count, same in itertools.groupby(counts)]
    text = ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
    for node, count in enumerate(counts):
        environ = variables(f"SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE={text} SLURM_NODEID={node}")
        assert place(0, environ) == ("Slurm", 0, count)


def test_flux_is_asked_how_many_ranks_this_node_has(tmp_path):
    answers = '"job taskmap --nodeid=4 f1") echo 1;; "job taskmap --ntasks=1 f1") echo 2;;'
    (tmp_path / "flux").write_text(f'#!/bin/sh\ncase "$*" in {answers} esac\n')
    (tmp_path / "flux").chmod(0o755)
    job = "FLUX_JOB_ID=f1 FLUX_JOB_SIZE=5 FLUX_JOB_NNODES=2 FLUX_TASK_RANK=4 FLUX_TASK_LOCAL_ID=1"
    assert place(0, variables(job) | {"PATH": str(tmp_path)}) == ("Flux", 1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("LOCAL_RANK=1", "LOCAL_WORLD_SIZE is not"),
        ("LOCAL_RANK=4 LOCAL_WORLD_SIZE=4", "does not fit the 4 ranks"),
        ("MPI_LOCALRANKID=x MPI_LOCALNRANKS=2", "MPI_LOCALRANKID should be a whole number"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_NODEID=2", "no count for"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=(x2)", "no count for"),
        ("FLUX_TASK_LOCAL_ID=0 FLUX_JOB_SIZE=4 FLUX_TASK_RANK=0 PATH=/none", "Flux did not say"),
    ],
)
def test_variables_that_make_no_sense_are_named(text, message):
    with pytest.raises(RankpinError, match=message):
        place(0, variables(text))


@pytest.mark.parametrize(
    "outer", ["SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1", "LOCAL_WORLD_SIZE=1"]
)
def test_deepspeeds_ranks_are_counted_inside_another_launchers_one(processes, outer):
    daemon = processes.start("python", processes.start("slurmstepd"), outer)
    pid = processes.start("rankpin", daemon, "LOCAL_RANK=1 LOCAL_SIZE=2")
    assert place(pid, processes.table[pid].environ) == ("DeepSpeed", 1, 2)


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("RANK=4 WORLD_SIZE=5 TORCHELASTIC_ERROR_FILE=/tmp/x/attempt_0/1/error.json", 1),
        ("RANK=3 WORLD_SIZE=4 TORCHELASTIC_ERROR_FILE=", 1),
        ("RANK=3 WORLD_SIZE=5 TORCHELASTIC_ERROR_FILE=", 0),  # after a node of three
    ],
)
def test_torchruns_virtual_local_rank_is_seen_through(text, index):
    assert place(
        0, variables(f"LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 CUDA_VISIBLE_DEVICES=1 {text}")
    ) == ("torchrun", index, 2)
