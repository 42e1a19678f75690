import ast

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


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("rankpin."))


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    for path in (ROOT / part).rglob("*.py"):
        assert set(imported_parts(path)) <= MAY_IMPORT[part] | {part}, path
