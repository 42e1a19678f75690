"""A program written against the release keeps working: more may be offered, but nothing less."""

import inspect
import json
import subprocess

import pytest

from rankpin.mapper import Request, bind, load_node, plan
from tests.release import surface
from tests.release.surface import assert_keeps_keys, released

COMMANDS, PYTHON = released("commands.json"), released("python.json")


def test_every_command_keeps_its_flags_and_arguments():
    today = surface.commands()
    assert COMMANDS.keys() <= today.keys()
    for name, old in COMMANDS.items():
        new = today[name]
        changed = {flag for flag, takes in old["flags"].items() if new["flags"].get(flag) != takes}
        repeatable = {flag for flag in changed if new["flags"].get(flag) == "values"}
        assert all(old["flags"][flag] == "a value" for flag in repeatable), name
        assert not changed - repeatable, name
        assert new["arguments"][: len(old["arguments"])] == old["arguments"], name
        assert new["required"] <= old["required"], name


def test_every_python_name_keeps_its_attributes():
    today = surface.public_objects()
    assert PYTHON["attributes"].keys() <= today.keys()
    for name, attributes in PYTHON["attributes"].items():
        assert set(attributes) <= set(surface.attributes(today[name])), name


def test_every_python_call_keeps_its_arguments_and_their_defaults():
    today = surface.callables()
    assert PYTHON["calls"].keys() <= today.keys()
    for name, old in PYTHON["calls"].items():
        new = surface.parameters(today[name])
        assert new["positional"][: len(old["positional"])] == old["positional"], name
        assert set(old["keyword"]) <= {*new["positional"], *new["keyword"]}, name
        assert old["defaults"].items() <= new["defaults"].items(), name
        required = {*new["positional"], *new["keyword"]} - new["defaults"].keys()
        assert required <= {*old["positional"], *old["keyword"]}, name


def test_the_options_of_a_request_are_still_keywords_of_plan_and_bind():
    names = PYTHON["calls"]["rankpin.mapper.Request"]["positional"]
    options = {name: getattr(Request(), name) for name in names}
    node = load_node(site="perlmutter")
    assert plan(node, **options) == plan(node)
    del options["ranks"]  # the launcher gives it
    inspect.signature(bind).bind(**options)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("topo --site centre", 0),
        ("topo --sites", 0),
        ("plan --site centre --explain", 0),
        ("lint mistaken.sh --site centre", 1),
        ("sweep every-key.yaml --dry-run", 0),
        ("sweep placements --status", 0),
        ("report placements", 0),
        ("report offload", 0),
        ("compare placements slower", 1),
        pytest.param(
            "env init stack --site perlmutter", 0, marks=pytest.mark.needs("srun", "mpiexec", "gcc")
        ),
        ("env check mixed.lock --gpu h100 --driver 11.0", 1),
        pytest.param("model offload", 0, marks=[pytest.mark.system, pytest.mark.needs("extrap")]),
        pytest.param("bench gemm 640", 0, marks=pytest.mark.needs("gpu")),
        pytest.param(
            "bench attention 1x4x256x64", 0, marks=pytest.mark.needs("gpu", "module:torch")
        ),
        pytest.param("tune gemm 640 --top 2", 0, marks=pytest.mark.needs("hopper")),
    ],
)
def test_json_keeps_its_keys(rankpin, work, monkeypatch, command, status):
    if command.startswith("tune"):  # or other tests would meet its winner
        monkeypatch.setenv("RANKPIN_CACHE", str(work / "cache"))
    done = rankpin(*command.split(), "--json")
    assert done.returncode == status, done.stderr
    assert_keeps_keys(command, json.loads(done.stdout))


@pytest.mark.system
def test_doctor_keeps_its_keys(rankpin):
    assert_keeps_keys("doctor", json.loads(rankpin("doctor", "--json").stdout))


@pytest.mark.needs("linux")
def test_check_reads_a_saved_plan_and_keeps_its_keys(rankpin, work):
    command = "check --plan plan-of-one.json --topology node.json"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        done = rankpin(*command.split(), "--pid", program.pid, "--json")
    assert done.returncode == 1, done.stderr
    verdict = json.loads(done.stdout)
    assert_keeps_keys(command, verdict)
    [planned] = released("plan-of-one.json")["ranks"]
    assert verdict["ranks"][0]["planned"]["cpus"] == planned["cpus"]
