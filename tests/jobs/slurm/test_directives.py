import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.registry import LAUNCHERS
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.batch import array_of


@given(st.text("ab #'\"\\$()%=\té", max_size=12))
def test_a_value_stays_one_word(value):
    line = directives.line(f"--comment={value}")
    words = directives.split(line.removeprefix("#SBATCH"))
    assert [word for word, _ in words] == [f"--comment={value}"]


def test_words_know_their_places_and_end_at_a_comment():
    assert directives.split(' -J "a b"  # c') == [("-J", range(1, 3)), ("a b", range(4, 9))]


@pytest.mark.parametrize("text", ["--qos=debug", "qos=debug", " #SBATCH --qos=debug  # quick"])
def test_a_directive_as_people_type_it(text):
    assert directives.parse_extra(text) == ["--qos=debug"]


@pytest.mark.parametrize("text", ["", "--qos=a\necho", "--comment='a", "$(id)"])
def test_a_bad_directive(text):
    with pytest.raises(RankpinError):
        directives.parse_extra(text)


@pytest.mark.parametrize(
    ("launcher", "line", "options"),
    [
        ("srun", "-n8 -c 7 -lu --exclusive app -n1", "ntasks=8 cpus-per-task=7 l= u= exclusive="),
        ("srun", "--cpu_bind none --cpus-per=2 -K1 -- app", "cpu-bind=none cpus-per-task=2 K=1"),
        ("openmpi", "-np 2 --mca a b --tag-output app", "ntasks=2 mca=a b tag-output="),
        ("hydra", "-genv A 1 --env B=2 -ppn 4 app", "env=A=1 env=B=2 ntasks-per-node=4"),
    ],
)
def test_options_end_at_the_program(launcher, line, options):
    found, end = LAUNCHERS[launcher].dialect.grammar.parse(line.split())
    assert " ".join(f"{option.name}={option.value}" for option in found) == options
    assert line.split()[end] == "app"


def test_an_array():
    assert array_of([7, 0, 1, 2, 3], at_once=2) == "0-3,7%2"
