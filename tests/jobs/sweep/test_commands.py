"""Users' commands as real programs need them run."""

import json
import os
import sys

import pytest

from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.search_state import SearchState
from tests.prerequisites import ROOT

pytestmark = [pytest.mark.system, pytest.mark.needs("mpiexec", "linux")]


def file_of(*workloads, **keys):
    commands = [{"kind": "command", **workload} for workload in workloads]
    return json.dumps({"repeats": 1, "placement": "none", **keys, "workloads": commands})


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


FOM = {"pattern": r"FOM (\S+)", "better": "higher"}


def test_each_run_gets_a_directory_its_inputs_and_its_setup(sweep, records, rankpin, tmp_path):
    (tmp_path / "data").mkdir()
    for name, text in {"data/a.in": "FOM 1", "data/b.in": "", "size-3.txt": "SIZE 3"}.items():
        (tmp_path / name).write_text(f"{text}\n")
    script(tmp_path / "prepare", 'echo "THREADS $1" >>made')
    script(
        tmp_path / "app",
        "cat data/a.in data/b.in size made >>result; wc -l <result | sed 's/^/LINES /'",
    )
    workload = {
        "command": "./app",
        "parameters": {"n": 3},
        "inputs": ["data/*.in", {"size": "size-{n}.txt"}],
        "setup": "./prepare {threads}",
        "file": "result",
        **FOM,
        "figures": {
            "size": {"pattern": r"SIZE (\d+)", "better": "lower", "unit": "m"},
            "threads": {"pattern": r"THREADS (\d+)", "better": "higher"},
        },
        "require": "LINES +4$",
    }
    (point,) = json.loads(sweep(file_of(workload, repeats=2, threads=1), "--json").stdout)["points"]
    further = {name: each["figure"] for name, each in point["figures"].items()}
    assert (point["status"], point["figure"], further) == ("ok", 1, {"size": 3, "threads": 1})
    assert len(list(tmp_path.glob("out/runs/*/result"))) == 2
    assert not {"result", "made"} & set(os.listdir(tmp_path))
    by_size = json.loads(rankpin("report", "out", "--figure", "size", "--json").stdout)
    assert (by_size["best"][0]["figure"], by_size["best"][0]["figure_unit"]) == (3, "m")


def test_a_run_counts_only_for_what_it_did_itself(sweep, records, tmp_path):
    (tmp_path / "log").write_text("FOM 9\nPASSED\n")
    workloads = [
        {"command": "true", "file": "log", **FOM},
        {"command": "sh -c 'echo FOM 1 >>log'", "file": "log", "require": "PASSED", **FOM},
        {"command": "sh -c 'echo FOM 2 >>log'", "file": "log", **FOM},
        {"command": "echo", "setup": "sh -c 'echo no such mesh; exit 3'"},
    ]
    sweep(file_of(*workloads), status=1)
    assert [record.error or record.figure for record in records()] == [
        "the command did not write log",
        "the required pattern 'PASSED' matches nothing",
        2,
        "the set-up step exited with status 3: no such mesh",
    ]


@pytest.mark.needs("module:mpi4py")
def test_a_program_that_aborts_has_failed_and_is_not_run_again(sweep, records, tmp_path):
    (tmp_path / "app.py").write_text(
        "from mpi4py import MPI\n"
        "if not MPI.COMM_WORLD.rank:\n"
        "    print('ERROR: cannot allocate a licence', flush=True); MPI.COMM_WORLD.Abort(1)\n"
        "MPI.COMM_WORLD.Barrier()"
    )
    done = sweep(file_of({"command": [sys.executable, "app.py"]}, ranks_per_node=2), status=1)
    (record,) = records()
    assert (record.status, "again" in done.stderr.partition("--retry")[0]) == ("failed", False)
    assert record.error.endswith("ERROR: cannot allocate a licence")


def test_threads_are_filled_in_where_the_planner_chooses_them(sweep, records):
    workload = {"command": "sh -c 'echo FOM $(({threads} * 100 + OMP_NUM_THREADS))'", **FOM}
    (best,) = json.loads(sweep(file_of(workload, placement="auto"), "--json").stdout)["best"]
    threads = records()[0].ranks[0].planned.threads
    assert best["figure"] == 101 * threads
    assert f"(({threads} * 100" in best["command"]


def test_resuming_never_mixes_two_programs(sweep, tmp_path, monkeypatch):
    for name, figure in {"first": 1, "copy": 1, "other": 2}.items():
        (tmp_path / name).mkdir()
        script(tmp_path / name / "app", f"echo FOM {figure}")

    def run(directory, repeats, status):
        monkeypatch.chdir(tmp_path / directory)
        return sweep(file_of({"command": "./app", **FOM}, repeats=repeats), status=status).stderr

    run("first", 1, 0)
    assert "./app is not the program that this folder's earlier runs started" in run("other", 2, 2)
    assert f"warning: earlier runs started in {tmp_path / 'first'}" in run("copy", 2, 0)


def test_resuming_with_a_changed_input_is_refused(sweep, records, tmp_path):
    def run(text, repeats, status=0):
        (tmp_path / "case.in").write_text(text)
        workload = {"command": "cat case.in", "inputs": ["case.in", "*.yaml"], **FOM}
        return sweep(file_of(workload, repeats=repeats), status=status).stderr

    run("FOM 1", 1)
    assert "the input 'case.in' has changed" in run("FOM 2", 2, status=2)
    run("FOM 1", 2)
    assert [record.figure for record in records()] == [1, 1]


def test_a_sweep_and_a_search_do_not_replace_each_other(sweep, rankpin, tmp_path):
    def listed():
        return [(tmp_path / name / "sweep.json").read_bytes() for name in ("swept", "searched")]

    Folder(tmp_path / "swept").create()
    Folder(tmp_path / "swept").write_manifest("old", 1, [])
    Folder(tmp_path / "searched").create()
    Folder(tmp_path / "searched").write_manifest("old", 1, [], search=SearchState(()))
    before = listed()
    assert "holds a search" in sweep(file_of({"command": "true"}), status=2, out="searched").stderr
    done = rankpin("search", "--out=swept", "--", "true")
    assert (done.returncode, "holds a sweep" in done.stderr) == (2, True)
    assert listed() == before


def test_a_missing_input_is_refused_before_anything_runs(sweep, tmp_path):
    done = sweep(file_of({"command": "true", "inputs": "absent.in"}), status=2)
    assert "the input 'absent.in' is not there" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.needs("hpcc")
def test_hpcc_needs_no_wrapper(sweep):
    text = (ROOT / "examples/hpcc.yaml").read_text().replace("[1, 2]", "1")
    (point,) = json.loads(sweep(f"{text}repeats: 1\n", "--json").stdout)["points"]
    assert point["figure_unit"] == "Tflop/s"
    assert min(point["figure"], *(each["figure"] for each in point["figures"].values())) > 0
    assert list(point["figures"]) == ["stream", "fft"]
