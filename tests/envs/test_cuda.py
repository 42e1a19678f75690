import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.envs.compatibility import FACTS, Software, numbers
from rankpin.envs.cuda import RELEASES, Needs, choose


def gcc(version, *architectures, **more):
    return Needs(Software("gcc", version), architectures, **more)


@pytest.mark.parametrize(
    ("needs", "pin", "version"),
    [
        (gcc("12.2.0", "90"), None, "12.9.1"),
        (gcc("12.2.0", "90", driver="13.2"), None, "12.9.1"),
        (gcc("12.2.0", "90", driver="12.4"), None, "12.4.1"),
        (gcc("12.2.0", "90", driver="12.7"), None, "12.6.3"),
        (gcc("15.1.0", "90"), None, "13.0.2"),
        (gcc("12.2.0", "110"), None, "13.0.2"),
        (gcc("11.4.0", "70", machine="ppc64le"), None, "12.4.1"),
        (Needs(Software("llvm", "21.1.0"), ("90",)), None, "13.1.2"),
        (gcc("13.3.0", "90"), "12.4", "12.4.1"),
        (gcc("13.3.0", "90"), "12.4.0", "12.4.0"),
        (gcc("13.3.0", "90"), "12", "12.9.1"),
        (gcc("13.3.0", "90"), " cuda@12.8", "12.8.1"),
        (gcc("13.3.0", "90", driver="12.2"), "12.9", "12.9.1"),
    ],
)
def test_choices(needs, pin, version):
    assert choose(needs, pin) == version


@pytest.mark.parametrize(
    ("needs", "pin", "cause", "pair"),
    [
        (gcc("14", "90"), "12.4", "CUDA 12.4 accepts gcc up to 13", "gcc 14 with CUDA 12.8"),
        (gcc("12", "100"), "12.6", "12.6 cannot compile for sm_100", "gcc 12 with CUDA 12.8"),
        (gcc("12", "70"), "13.0", "13.0 cannot compile for sm_70", "gcc 12 with CUDA 12.9"),
        (gcc("16", "90"), None, "accepts gcc up to 14, not 16", "gcc 14 with CUDA 12.9"),
        (gcc("15", "70"), None, "accepts gcc up to 14, not 15", "gcc 14 with CUDA 12.9"),
        (gcc("12", "90", driver="12.8"), "13.0", "CUDA up to 12.8, not 13.0", "12 with CUDA 12.8"),
        (gcc("14", "90", driver="12.4"), None, "CUDA up to 12.4", "gcc 13 with CUDA 12.4"),
        (gcc("12", "100", driver="12.4"), None, "CUDA up to 12.4", "after a driver update"),
        (gcc("12", "70", "110"), None, "no CUDA release supports sm_70 and sm_110", "each GPU"),
        (gcc("12", "90"), "12.7", "unknown CUDA version '12.7'", "12.6, 12.8"),
        (gcc("12", "90"), "<12.8", "unknown CUDA version '<12.8'", "12.6, 12.8"),
        (gcc("12", "90"), "", "unknown CUDA version ''", "12.6, 12.8"),
    ],
)
def test_refusals(needs, pin, cause, pair):
    with pytest.raises(RankpinError, match=f"^.*{re.escape(cause)}.*{re.escape(pair)}.*$"):
        choose(needs, pin)


@given(
    compiler=st.builds(Software, st.sampled_from(["gcc", "llvm"]), st.integers(9, 23).map(str)),
    architecture=st.sampled_from(list(FACTS["architectures"]["nvidia"])),
    driver=st.none() | st.sampled_from(["11.4", *RELEASES]),
    pin=st.none() | st.sampled_from(RELEASES),
)
def test_every_suggestion_works(compiler, architecture, driver, pin):
    try:
        version, refusal = choose(Needs(compiler, (architecture,), driver), pin), ""
    except RankpinError as error:
        refusal = str(error)
    if refusal:
        name, major, pin = re.search(r"--compiler (\w+)@(\d+) --cuda ([\d.]+)", refusal).groups()
        compiler, driver = Software(name, major), None if "driver update" in refusal else driver
        version = choose(Needs(compiler, (architecture,), driver), pin)
    assert int(compiler.version) <= FACTS["cuda"][version.rpartition(".")[0]][compiler.name]
    assert driver is None or numbers(version)[0] <= numbers(driver)[0]
