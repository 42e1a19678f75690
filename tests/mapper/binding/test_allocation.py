import pytest

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.allocation import find_allocation
from rankpin.mapper.binding.local_rank import find_local_rank

ALL = list(range(16))


def open_mpi(rank):
    return f"OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE=2"


def srun(rank):
    return f"SLURM_LOCALID={rank} SLURM_STEP_TASKS_PER_NODE=2"


def allocation(processes, daemon, adding, cpus=None):
    pid = processes.start("rankpin", daemon, adding, cpus)
    environ = processes.table[pid].environ
    return find_allocation(find_local_rank(pid, environ), environ)


@pytest.mark.parametrize(
    ("kind", "listed", "mine", "shared", "own"),
    [
        ("mask_cpu:", "0x04000004,0x30000000", [28, 29], [2, 26, 28, 29], [28, 29]),
        ("map_cpu:", "46,47", [47], [46, 47], [47]),
        ("mask_cpu:", "0x0303", [0, 1, 8, 9], [0, 1, 8, 9], []),  # a short list wraps
        ("mask_cpu:", "0x1,0x2", ALL, ALL, []),  # inherited from an enclosing step
    ],
)
def test_sruns_masks_are_joined_again(processes, kind, listed, mine, shared, own):
    binding = f"SLURM_CPU_BIND_TYPE={kind} SLURM_CPU_BIND_LIST={listed}"
    found = allocation(processes, processes.start("slurmstepd"), f"{srun(1)} {binding}", mine)
    assert (found.cpus, found.own_cpus) == (shared, own)


@pytest.mark.parametrize(
    "adding",
    [
        f"{open_mpi(1)} OMPI_MCA_orte_bound_at_launch=1",
        f"{open_mpi(1)} PRTE_LAUNCHED=1",
        "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 I_MPI_PIN_MAPPING=2",
        "PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_APID=a",
    ],
)
def test_a_launchers_binding_is_widened_to_its_daemons_cpus_and_no_further(processes, adding):
    daemon = processes.start("daemon", cpus=[4, 5, 6, 7])
    assert allocation(processes, daemon, adding, [5]).cpus == [4, 5, 6, 7]


def test_cpus_that_the_user_chose_are_not_widened(processes):
    daemon = processes.start("mpirun", cmdline="mpirun --cpu-set 2,3 rankpin exec")
    adding = f"{open_mpi(0)} OMPI_MCA_orte_bound_at_launch=1"
    assert allocation(processes, daemon, adding, [2, 3]).cpus == [2, 3]


def test_ranks_on_different_cpus_for_no_known_reason_name_the_flag(processes):
    daemon = processes.start("mpirun")
    processes.start("rankpin", daemon, open_mpi(0), [0, 1, 2])
    with pytest.raises(RankpinError, match=r"cannot reach one plan.*--bind-to none"):
        allocation(processes, daemon, open_mpi(1), [2, 3])


def test_a_sibling_that_is_already_bound_is_no_clash(processes):
    daemon = processes.start("mpirun")
    processes.start("program", daemon, open_mpi(0), [2])
    assert allocation(processes, daemon, open_mpi(1), [2, 3]).cpus == [2, 3]


def test_a_container_that_hides_a_binding_launcher_names_the_flag(processes):
    with pytest.raises(RankpinError, match=r"outside this container.*--bind-to none"):
        allocation(processes, 0, f"{open_mpi(1)} OMPI_MCA_orte_bound_at_launch=1", [1])


@pytest.mark.parametrize(
    ("adding", "expected"),
    [
        ("CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=2", ""),
        ("CUDA_VISIBLE_DEVICES=0 SLURM_GPUS_ON_NODE=1", ""),
        ("CUDA_VISIBLE_DEVICES=0 SLURMD_TRES_BIND=gpu:per_task:1", "distinct"),
        ("CUDA_VISIBLE_DEVICES=0 SLURMD_TRES_BIND=gres/gpu:per_task:1", "distinct"),
        ("CUDA_VISIBLE_DEVICES=3 SLURMD_TRES_BIND=gpu:map_gpu:3,1", "shared"),
        ("ROCR_VISIBLE_DEVICES=1 SLURM_GPUS_ON_NODE=8", "wrapper"),
    ],
)
def test_gpus_that_were_dealt_out_already_are_noticed(processes, adding, expected):
    daemon = processes.start("slurmstepd")
    assert allocation(processes, daemon, f"{srun(0)} {adding}").gpu_binding == expected


def test_ranks_with_different_gpu_lists_are_refused(processes):
    daemon = processes.start("mpirun")
    processes.start("rankpin", daemon, f"{open_mpi(0)} CUDA_VISIBLE_DEVICES=0,1")
    with pytest.raises(RankpinError, match="different values of CUDA_VISIBLE_DEVICES"):
        allocation(processes, daemon, f"{open_mpi(1)} CUDA_VISIBLE_DEVICES=2,3")


def two_torchruns(processes, first_cpus, second_cpus):
    step = processes.start("slurmstepd")
    processes.start("torchrun", step, srun(0), first_cpus)
    second = processes.start("torchrun", step, srun(1), second_cpus)
    return allocation(processes, second, "LOCAL_RANK=0 LOCAL_WORLD_SIZE=4")


def test_two_launchers_on_the_same_cpus_are_refused(processes):
    with pytest.raises(RankpinError, match=r"2 copies of torchrun.*--ntasks-per-node=1"):
        two_torchruns(processes, ALL, ALL)


def test_two_launchers_on_their_own_cpus_each_plan_those(processes):
    assert two_torchruns(processes, range(8), range(8, 16)).cpus == ALL[8:]


def test_a_wrapper_that_passes_its_place_on_is_no_second_launcher(processes):
    step = processes.start("slurmstepd")
    processes.start("bash", step, srun(0))
    wrapper = processes.start("bash", step, srun(1))
    assert allocation(processes, wrapper, "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2").cpus == ALL


@pytest.mark.parametrize(("users", "defaults"), [("", 1), ("OMP_NUM_THREADS=1", 0)])
def test_torchruns_single_thread_is_told_from_the_users(processes, users, defaults):
    daemon = processes.start("torchrun", adding=f"HOME=/ {users}")
    found = allocation(processes, daemon, "LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 OMP_NUM_THREADS=1")
    assert found.defaults == ["OMP_NUM_THREADS"] * defaults


@pytest.mark.parametrize(("before", "opens"), [("", True), ("LOCAL_RANK=0", False)])
def test_a_wrapper_that_exports_local_rank_means_to_open_that_device(processes, before, opens):
    daemon = processes.start("orted", adding=before)
    assert allocation(processes, daemon, f"{open_mpi(0)} LOCAL_RANK=0").opens_local_rank == opens
