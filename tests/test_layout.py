import ast
import functools
import graphlib
from collections import defaultdict

import pytest

from tests.prerequisites import ROOT

MAY_IMPORT = {
    "cli": {"jobs", "mapper", "kernels", "envs", "common"},
    "jobs": {"mapper", "kernels", "envs", "common"},
    "mapper": {"common"},
    "kernels": {"common"},
    "envs": {"common"},
    "common": set(),
}


def imported_names(path):
    """Every import counts, within a function or for type checkers only too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@functools.cache
def imports(part):
    """Pairs of an importing and an imported name, each as a tuple below `rankpin`."""
    return [
        (path.relative_to(ROOT).with_suffix("").parts, tuple(name.split(".")[1:]))
        for path in (ROOT / part).rglob("*.py")
        if ".spack-env" not in path.parts
        for name in imported_names(path)
        if name.startswith("rankpin.")
    ]


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    for importer, imported in imports(part):
        assert imported[0] in MAY_IMPORT[part] | {part}, importer


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_no_subpackages_or_modules_import_each_other(part):
    """At every depth, a package's subpackages and modules can be put in order."""
    graph = defaultdict(set)
    for importer, imported in imports(part):
        for depth in range(1, min(len(importer), len(imported)) + 1):
            if importer[:depth] != imported[:depth]:
                graph[".".join(importer[:depth])].add(".".join(imported[:depth]))
                break
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle
