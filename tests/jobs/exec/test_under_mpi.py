"""Real ranks of Open MPI and MPICH, as Debian ships them side by side."""

import pytest

from tests.jobs.ranks import (
    HYDRA,
    MPI4PY_RANK,
    cpus_of,
    on_mpi,
    run,
    said,
)

pytestmark = on_mpi


@pytest.mark.parametrize("binding", ["none", "core"])
def test_ranks_read_the_plan_in_their_own_proc_entries(launcher, binding, crossed):
    done = run(*launcher, "--bind-to", binding, *crossed.exec, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_bind_binds_a_rank_that_has_already_joined_mpi(launcher, crossed):
    call = f"import rankpin.mapper as m; m.bind(node=m.load_node({str(crossed.file)!r}))"
    assert said(run(*launcher, "--bind-to", "core", *MPI4PY_RANK, call)) == crossed.mpi4py_ranks()


def test_ranks_that_cannot_agree_say_so(crossed):
    # Each keeps to the CPU of its own number, behind the launcher's back.
    cpus = " ".join(str(cpu) for [cpu] in crossed.cpus())
    wrapper = f'cpus=({cpus}); exec taskset -c ${{cpus[$PMI_RANK]}} "$@"'
    done = run(*HYDRA, "bash", "-c", wrapper, "-", *crossed.exec, "sleep", 2)
    assert done.returncode
    assert "cannot reach one plan; drop mpiexec's -bind-to" in done.stderr


def test_a_wrappers_choice_of_gpu_is_kept(crossed, probe):
    wrapper = 'export CUDA_VISIBLE_DEVICES=$((PMI_RANK * 2 + 1)); exec "$@"'
    ranks = said(run(*HYDRA, "sh", "-c", wrapper, "-", *crossed.exec, probe))
    assert (cpus_of(ranks), [rank["gpus"] for rank in ranks]) == (crossed.cpus(), ["1", "3"])


def test_a_host_that_hydra_is_given_twice_is_planned_once(crossed, tmp_path):
    # Each "host" stands for a node of its own, and a rank stays until all have started.
    wrapper = 'SLURMD_NODENAME=$MPIR_CVAR_CH3_INTERFACE_HOSTNAME exec "$@"'
    meet = 'touch "$0/$PMI_RANK"; until [ "$(ls "$0" | wc -l)" = 4 ]; do sleep 0.1; done'
    show = f'echo "$PMI_RANK $CUDA_VISIBLE_DEVICES"; {meet}'
    hosts = (
        "-launcher",
        "fork",
        "-localhost",
        "127.0.0.1",
        "-hosts",
        "127.0.0.2,127.0.0.3,127.0.0.2,127.0.0.3",
        "-n",
        4,
    )
    rank = ("sh", "-c", wrapper, "-", *crossed.exec, "sh", "-c", show, tmp_path)
    done = run("mpiexec.hydra", *hosts, *rank)
    assert sorted(done.stdout.splitlines()) == ["0 0,1", "1 0,1", "2 2,3", "3 2,3"]
    assert done.stderr == ""


def test_a_shell_that_copies_its_place_for_pytorch_is_no_launcher(crossed, probe):
    wrapper = 'LOCAL_RANK=$MPI_LOCALRANKID LOCAL_WORLD_SIZE=2 "$@"; true'
    rank = ("sh", "-c", wrapper, "-", "rankpin", "exec", crossed.flag, "--gpus=1,2", probe)
    ranks = said(run(*HYDRA, "-bind-to", "core", *rank))
    assert (cpus_of(ranks), [rank["gpus"] for rank in ranks]) == (crossed.cpus(), ["1,2"] * 2)
