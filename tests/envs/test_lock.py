import json

import archspec.cpu
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.envs import lock, toolchains
from rankpin.envs.checks.judge import judge
from rankpin.envs.compatibility import Software
from rankpin.envs.gpus import Gpus
from rankpin.envs.host import Host
from tests.envs.samples import LOCKS, document, save


def test_the_toolchain_behind_each_package():
    groups = toolchains.grouped(lock.load(LOCKS / "h100.json"))
    assert list(groups) == ["gcc@12.2.0 gcc-runtime@12.2.0 x86_64_v4", "external", "no compiler"]
    assert {"hwloc@2.13.0", "(gmake@4.4.1)"} <= set(next(iter(groups.values())))
    assert groups["external"] == ["glibc@2.36", "(gcc@12.2.0)"]
    assert next(iter(toolchains.grouped(lock.load(LOCKS / "llvm.json")))) == "llvm@19.1.7 x86_64_v4"


def test_included_environments_count(tmp_path):
    outer = document("h100") | {"roots": [], "concrete_specs": {}}
    outer["include_concrete"] = {"../inner": document("h100")}
    assert lock.load(save(outer, tmp_path)).digest == lock.load(LOCKS / "h100.json").digest


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(RankpinError, match=r"lock-file version 9, .*upgrade rankpin"):
        lock.load(save({"_meta": {"lockfile-version": 9}}, tmp_path))


@pytest.mark.parametrize(
    ("version", "edges"),
    [
        (2, {"mpich": {"hash": "b", "type": ["link"]}}),
        (3, [{"build_hash": "b", "type": ["link"]}]),
        (4, [{"hash": "b", "type": ["link"]}]),
        (5, [{"hash": "b", "parameters": {"deptypes": ["link"], "virtuals": ["mpi"]}}]),
    ],
)
def test_locks_from_before_spack_1(version, edges, tmp_path):
    def package(name, **more):
        compiler = {"name": "gcc", "version": "8.5.0"}
        fields = {"version": "1.0", "arch": {"target": "zen2"}, "compiler": compiler, **more}
        return {name: fields} if version < 3 else {"name": name, **fields}

    specs = {"a": package("hdf5", dependencies=edges), "b": package("mpich")}
    old = {
        "_meta": {"lockfile-version": version},
        "roots": [{"hash": "a"}],
        "concrete_specs": specs,
    }
    solved = lock.load(save(old, tmp_path))
    assert toolchains.grouped(solved) == {"gcc@8.5.0 zen2": ["hdf5@1.0", "mpich@1.0"]}
    assert solved.mpi(solved.packages["a"]).name == "mpich"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1 is not JSON"),
        ((LOCKS / "h100.json").read_text()[:3000], r"line \d+ is not JSON"),
        ("[]", "not a Spack lock file"),
        ("7", "damaged"),
        ("[" * 100_000, "damaged"),
        (json.dumps(document("h100") | {"concrete_specs": {}}), "damaged: '.*' is missing"),
        (json.dumps(document("h100") | {"roots": []}), "holds no packages"),
    ],
    ids=["empty", "cut short", "other JSON", "a number", "deep", "dangling", "no roots"],
)
def test_damage(text, message, tmp_path):
    (tmp_path / "spack.lock").write_text(text)
    with pytest.raises(RankpinError, match=message):
        lock.load(tmp_path / "spack.lock")


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@given(data=st.data(), wrong=st.sampled_from([None, True, 0, 3, "", "x", [], [1], {}, {"a": 1}]))
def test_a_wrong_value_anywhere_is_refused_or_harmless(data, wrong, tmp_path_factory):
    damaged = document("h100")
    everywhere = list(places(damaged))
    container, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    container[key] = wrong
    try:
        solved = lock.load(save(damaged, tmp_path_factory.getbasetemp() / "damaged"))
    except RankpinError:
        return
    mpi = Software("mpich", "4.3")
    host = Host(
        Gpus("nvidia", ("80",)),
        "12.0",
        "efa",
        archspec.cpu.TARGETS["x86_64"],
        Software("musl", ""),
        mpi,
    )
    assert judge(solved, host)[0]
    assert toolchains.grouped(solved)
