"""Searches with real ranks: of a stand-in on this machine, and of LAMMPS on Slurm."""

import json
import subprocess

import pytest

from tests.prerequisites import ROOT
from tests.tools.cluster import on_slurm

pytestmark = pytest.mark.system

APP = """#!/bin/sh
echo "$1" >>runs
case $1 in
    7) echo "ERROR: a block of 7 is not supported"; exit 1 ;;
    9) sleep 600 ;;
esac
[ -n "$RANKPIN_PLAN" ] && echo "FOM $1" || echo "FOM 1"
"""


@pytest.mark.needs("linux", "mpiexec")
def test_a_search_sets_aside_cuts_off_resumes_and_gives_its_command(rankpin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").write_text(APP)
    (tmp_path / "app").chmod(0o755)
    flags = ["--ranks-per-node=1", "--threads-per-rank=1", "--pin-threads=no", "--smt=1"]
    flags += ["--pattern", r"FOM (\d+)", "--better=higher", "--cutoff=2", "--out=out", "--json"]
    flags += [f"--vary=BLOCK={block}" for block in (2, 7, 9, 4)]

    def search():
        done = rankpin("search", *flags, "--", "./app", "{BLOCK}")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    found = search()
    (best,) = found["best"]
    assert (best["parameters"]["BLOCK"], best["figure"], found["candidates"]) == (4, 4, 5)
    assert [(b["name"], round(b["speedup"], 6), b["beyond_noise"]) for b in found["baselines"]] == [
        ("default", 2, True),
        ("unbound", 4, True),
    ]
    errors = {each["parameters"]["BLOCK"]: each["error"] for each in found["points"]}
    assert errors[7].endswith("ERROR: a block of 7 is not supported")
    assert errors[9].startswith("cut off after")
    assert found["runs"] == len((tmp_path / "runs").read_text().split())
    assert found == json.loads(rankpin("report", "out", "--json").stdout)

    (tmp_path / "runs").unlink()
    next(tmp_path.glob(f"out/records/{best['point']}.12.json")).unlink()
    assert search()["best"][0]["command"] == best["command"]
    assert (tmp_path / "runs").read_text() == "4\n"
    assert subprocess.check_output(best["command"], shell=True, text=True) == "FOM 4\n"

    (tmp_path / "app").write_text(f"{APP}# rebuilt\n")
    for where in ([], ["--submit"]):
        done = rankpin("search", *flags, *where, "--", "./app", "{BLOCK}")
        assert (done.returncode, "./app is not the program" in done.stderr) == (2, True)
    assert json.loads(rankpin("report", "out", "--json").stdout)["ended"] == "finished"


@pytest.mark.needs("lmp", *on_slurm[1].args)
def test_lammps_is_searched_on_two_nodes_and_its_job_runs(cluster, tmp_path):
    # The two nodes are the same CPUs, so each gets one rank of one thread.
    flags = ["-N2", "--ranks-per-node=1", "--pin-threads=no", "--smt=1"]
    example = ROOT / "examples/lammps/search.sh"
    done = cluster.run("sh", example, "--submit", *flags, cwd=tmp_path, timeout=900)
    assert done.returncode == 0, done.stderr
    found = json.loads(
        cluster.run("rankpin", "report", "results/lammps", "--json", cwd=tmp_path).stdout
    )
    assert (found["ended"], found["candidates"]) == ("finished", 3)
    assert {each["status"] for each in found["points"]} <= {"ok", "timeout"}
    assert {rank["host"] for rank in found["points"][0]["repeats"][0]["ranks"]} == {"n1", "n2"}
    assert not (tmp_path / "log.lammps").exists()

    script = (tmp_path / "lammps-job.sh").read_text()
    assert f"-var skin {found['best'][0]['parameters']['skin']}\n" in script
    output = cluster.batch(script, tmp_path)
    assert "with 2 MPI tasks x 1 OpenMP threads" in output
    assert "Total wall time" in output
