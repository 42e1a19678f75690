import gzip
import io
import json
import subprocess
import sys

import pytest

from tests.mapper.nodes import CORPUS
from tests.prerequisites import SHARED

LUMI = ("plan", "--site", "lumi-g")


def ranks_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["ranks"]


def test_the_table_goes_to_stdout_and_the_notes_to_stderr(rankpin):
    done = rankpin(*LUMI, "-c", 6)
    assert " ".join(done.stdout.splitlines()[2].split()) == "0 49-54 6 6 preferred 3 0 cxi0"
    assert "8 idle cores" in done.stderr


@pytest.mark.parametrize(
    ("flags", "count"),
    [("", 8), ("-n 4", 4), ("-N 4 -n 8", 2), ("-N 2 --ranks-per-node 16", 16), ("-N 2 -n 7", 4)],
)
def test_ranks_are_counted_as_slurm_counts_them(rankpin, flags, count):
    assert len(ranks_of(rankpin(*LUMI, "--json", *flags.split()))) == count


def test_a_site_ignores_the_callers_gpu_variables(rankpin, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "3")
    assert len(ranks_of(rankpin(*LUMI, "--json"))) == 8


def test_explain(rankpin):
    text = " ".join(
        rankpin("plan", "--site", "juwels-booster", "-n", 8, "--explain").stdout.split()
    )
    assert "sits beside GPU 0 (shared by 2 ranks), attached to NUMA domain 3" in text
    assert "but sits in NUMA domain 2 in package 0: other ranks fill that place" in text
    assert "up to 2 ranks on one GPU, for GPUs 0-3" in text.partition("Given up")[2]
    why = ranks_of(rankpin(*LUMI, "--explain", "--json"))[0]["why"]
    assert why[0] == "sits beside GPU 0, attached to an L3 of NUMA domain 3"


def test_a_long_list_of_cpus_folds_between_its_numbers(rankpin):
    lines = rankpin(*LUMI, "-n", 1, "--smt", 2).stdout.splitlines()[2:]
    cells = [lines[0].split()[1], *(line.strip() for line in lines[1:])]
    assert all(cell.endswith(",") for cell in cells[:-1])
    assert "".join(cells) == ",".join(f"{first}-{first + 6}" for first in range(1, 128, 8))


def test_an_export(rankpin):
    assert "--cpu-bind=mask_cpu:0xfe000000000000," in rankpin(*LUMI, "--format", "srun").stdout


def test_gzip_on_standard_input(rankpin, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"cores: 3"))))
    assert ranks_of(rankpin("plan", "--topology", "-", "--json"))[0]["cpus"] == [0, 1, 2]


def test_mpibinds_own_variables(rankpin, monkeypatch, tmp_path):
    (tmp_path / "node").write_text("pack:2 numa:1 core:50 pu:1")
    monkeypatch.setenv("MPIBIND_TOPOFILE", str(tmp_path / "node"))
    monkeypatch.setenv("MPIBIND_RESTRICT", "98-99")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert ranks_of(rankpin("plan", "--policy", "mpibind", "--json"))[0]["cpus"] == [98, 99]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--site lumi", "did you mean 'lumi-g'"),
        ("--topology absent.xml", "cannot read absent.xml"),
        ("--topology lumi-g", "give --site lumi-g"),
        ("--site lumi-g --topology x", "give only one"),
        ("--site lumi-g -n 8 -c 8", "use -c 7 or -n 7"),
        ("--site lumi-g -n 0", "too few"),
        ("--site lumi-g -N 2 -n 9 --ranks-per-node 4", "is more than -N 2"),
        ("--site lumi-g --format lsf", "choose from srun"),
        ("--site lumi-g --format srun --json", "drop --json"),
    ],
)
def test_bad_input_leaves_one_message_and_no_file(rankpin, tmp_path, flags, cause):
    done = rankpin("plan", *flags.split(), "--svg", tmp_path / "plan.svg")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.needs("shared")
@pytest.mark.parametrize("command", [("topo",), ("plan", "-n", 2, "--explain")])
@pytest.mark.parametrize("name", ["summit-v100x6", "genoa-mi300x8", "knl-snc4-flat-v1"])
def test_output_fits_a_terminal(rankpin, command, name):
    done = rankpin(*command, "--topology", CORPUS / f"{name}.xml")
    assert 0 < max(map(len, done.stdout.splitlines())) <= 100


@pytest.mark.system
@pytest.mark.needs("shared")
def test_the_independent_judge_passes_every_plan():
    argv = [sys.executable, SHARED / "tools/check_plans.py"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
