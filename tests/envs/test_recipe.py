"""The recipe and the manifests repeat facts from elsewhere; these tests keep them in step."""

import ast
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from rankpin.envs import cuda, source
from rankpin.envs.compatibility import FACTS, Software
from tests.prerequisites import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RECIPE = ROOT / "envs/recipes/spack_repo/rankpin/packages/py_rankpin/package.py"
VARIANTS = {"mpi": "+mpi", "cuda12": "+cuda"}
EXTRAS_WITHOUT_RECIPES = {"cuda13", "hwloc", "model", "order", "test", "lint"}


def directives(name):
    """The first argument and the `when` of each such call in the recipe."""
    for call in ast.walk(ast.parse(RECIPE.read_text())):
        if isinstance(call, ast.Call) and ast.unparse(call.func) == name:
            when = [keyword.value for keyword in call.keywords if keyword.arg == "when"]
            if isinstance(call.args[0], ast.Constant):
                yield call.args[0].value, when[0].value if when else None


def as_spec(text):
    requirement = Requirement(text)
    (lowest,) = [bound.version for bound in requirement.specifier if bound.operator == ">="]
    name = requirement.name.lower().removesuffix("-cuda12x")
    return f"{name if name == 'python' else 'py-' + name}@{lowest}:"


def test_the_recipe_has_the_projects_dependencies():
    project, extras = PROJECT["project"], PROJECT["project"]["optional-dependencies"]
    always = [
        f"python{project['requires-python']}",
        *PROJECT["build-system"]["requires"],
        *project["dependencies"],
    ]
    wanted = {(as_spec(text), None) for text in always}
    for extra in extras.keys() - EXTRAS_WITHOUT_RECIPES:
        wanted |= {(as_spec(text), VARIANTS[extra]) for text in extras[extra]}

    declared = {(spec.split()[0], when) for spec, when in directives("depends_on")}
    assert {(spec, when) for spec, when in declared if spec.startswith("py")} == wanted


def test_the_recipe_and_the_environments_have_the_projects_version():
    version = PROJECT["project"]["version"]
    assert next(directives("version")) == (version, None)
    checkout = yaml.safe_load((ROOT / "envs/parts/checkout.yaml").read_text())
    assert checkout["develop"]["py-rankpin"]["spec"] == f"py-rankpin@={version}"


def test_the_copy_of_rankpin_has_every_part():
    assert set(source.PARTS) == set(PROJECT["tool"]["setuptools"]["package-dir"].values())


@pytest.mark.parametrize(
    "path",
    [ROOT / "spack.yaml", *sorted(ROOT.glob("envs/*/spack.yaml"))],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_a_shipped_environment_agrees_with_the_compatibility_facts(path):
    manifest = yaml.safe_load(path.read_text())["spack"]
    parts = [yaml.safe_load((path.parent / name).read_text()) for name in manifest["include"]]
    packages = {}
    for part in [*parts, manifest]:
        packages |= part.get("packages", {})

    (name,) = packages["c"]["require"]
    assert packages["cxx"]["require"] == [name]
    newest = cuda.newest_compiler(cuda.KERNELS_RELEASE, name).version
    assert packages[name]["require"] == [f"@{FACTS['oldest_compiler'][name]}:{newest}"]

    (view,) = [part["view"]["default"] for part in parts if "view" in part]
    assert "slurm" in view["exclude"]
    assert manifest["view"] == {"default": {"root": view["root"]}}

    if "+cuda" in manifest["specs"][0]:
        variant = packages["all"]["variants"]
        assert variant in manifest["specs"][0].split()
        needs = cuda.Needs(Software(name, newest), (variant.removeprefix("cuda_arch="),))
        assert f"cuda@{cuda.choose(needs)}" in manifest["specs"]
