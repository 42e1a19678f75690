import pytest

from rankpin.mapper.binding.thread_flags import own_threads, words_of


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("gmx_mpi mdrun -s a.tpr -ntomp 6", 6),
        ("/sw/bin/gmx mdrun -ntmpi 2 -ntomp 3", 6),
        ("gmx mdrun -nt 4 -ntmpi 2", 4),
        ("gmx mdrun -ntmpi 2", None),
        ("gmx mdrun", None),
        ("apptainer exec md.sif gmx_mpi mdrun -ntomp 2", 2),
        ("lmp -sf omp -pk omp 4 -in in.lj", 4),
        ("lmp_mpi -k on g 1 t 8 -sf kk", 8),
        ("lmp -kokkos on threads 2 -var t 300", 2),
        ("lmp -sf intel -pk intel 0 omp 3", 3),
        ("namd3 +p12 run.namd", 12),
        ("./solver --kokkos-num-threads=5", 5),
    ],
)
def test_programs_that_decide_on_their_threads(command, count):
    assert own_threads(command.split()).count == count


@pytest.mark.parametrize(
    "command",
    [
        "gmx_mpi mdrun",
        "gmx_mpi mdrun -ntomp 0",
        "lmp -pk omp 0",
        "lmp -in t4",
        "./app -nt 4",
        "",
        "lmp -var t 300",
        "lmp -k on g 1 -v threads 4",
    ],
)
def test_programs_that_follow_the_variables(command):
    assert own_threads(command.split()) is None


def test_a_command_for_a_shell_is_looked_into():
    assert own_threads(words_of(["bash", "-c", "cd run; gmx_mpi mdrun -ntomp 2; ls"])).count == 2
