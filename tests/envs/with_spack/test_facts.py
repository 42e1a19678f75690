"""compatibility.toml says what Spack's recipes say."""

import json

import pytest

from rankpin.common.errors import RankpinError
from rankpin.envs import cuda
from rankpin.envs.compatibility import FACTS, Software
from tests.envs.with_spack.driving import NEEDS_SPACK, run, write

pytestmark = NEEDS_SPACK

# Given pairs of a CUDA version and a spec for hwloc, says which hwloc's recipe allows.
JUDGE = """\
import json, sys
import spack.repo
from spack.spec import Spec

hwloc, cuda = map(spack.repo.PATH.get_pkg_class, ["hwloc", "cuda"])

def allowed(version, constraint):
    spec = Spec(f"hwloc +cuda {constraint} %cuda@={version} ~allow-unsupported-compilers")
    conflicts = [conflict for when, some in hwloc.conflicts.items() if spec.satisfies(when)
                 for conflict, _ in some]
    needs = [on["cuda"].spec for when, on in hwloc.dependencies.items()
             if "cuda" in on and spec.satisfies(when)]
    return (version in map(str, cuda.versions)
            and not any(map(spec.satisfies, conflicts))
            and all(map(Spec(f"cuda@={version}").intersects, needs)))

print(json.dumps([allowed(*pair) for pair in json.load(sys.stdin)]))
"""
VERSIONS = [f"{name}.{n}" for name, release in FACTS["cuda"].items() for n in release["patches"]]
GCC = Software("gcc", "11.4.0")  # every release accepts it


def we_allow(version, needs):
    try:
        return cuda.choose(needs, version) == version
    except RankpinError:
        return False


@pytest.mark.parametrize(
    "limits",
    [
        {f"%gcc@={n}.1.0": cuda.Needs(Software("gcc", f"{n}.1.0")) for n in range(9, 17)},
        {f"%clang@={n}.1.0": cuda.Needs(Software("llvm", f"{n}.1.0")) for n in range(7, 23)},
        {f"cuda_arch={gpu}": cuda.Needs(GCC, (gpu,)) for gpu in FACTS["architectures"]["nvidia"]},
        {f"target={cpu}": cuda.Needs(GCC, machine=cpu) for cpu in FACTS["last_cuda"]},
    ],
    ids=["gcc", "clang", "GPU", "CPU"],
)
def test_we_refuse_exactly_what_spack_would(limits, tmp_path):
    ours = {(v, spec): we_allow(v, needs) for v in VERSIONS for spec, needs in limits.items()}
    write(tmp_path / "judge.py", JUDGE)

    verdicts = run("spack", "python", tmp_path / "judge.py", input=json.dumps(list(ours)))

    assert ours == dict(zip(ours, json.loads(verdicts), strict=True))
    assert set(ours.values()) == {True, False}
