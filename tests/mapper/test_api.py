import dataclasses
import subprocess
import sys
import typing

import pytest

from rankpin import mapper
from rankpin.mapper.request import OPTIONS
from tests.prerequisites import ROOT


def test_the_typed_keywords_are_the_fields_of_a_request():
    keywords = typing.get_type_hints(mapper.PlanOptions)
    assert list(keywords) == [field.name for field in dataclasses.fields(mapper.Request)]
    for name in ("order", "memory", "intel_gpus", "nic"):
        assert "|".join(typing.get_args(keywords[name])) == OPTIONS[name].metavar


def classes_in(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
        inner = typing.get_type_hints(annotation).values()
    else:
        inner = typing.get_args(annotation)
    for each in inner:
        yield from classes_in(each)


@pytest.mark.parametrize("function", ["load_node", "plan", "bind"])
def test_every_returned_type_is_exported(function):
    returned = set(classes_in(typing.get_type_hints(getattr(mapper, function))["return"]))
    assert returned
    assert returned <= {getattr(mapper, name) for name in mapper.__all__}


def test_the_independent_judge_passes_the_plans_for_our_own_export():
    export = ROOT / "tests/mapper/topology/exports/v2.xml"
    argv = [sys.executable, ROOT / "benchmarks/plan_quality.py", export]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
