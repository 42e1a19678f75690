"""Against a stand-in for `apptainer exec --cleanenv`, which keeps only APPTAINERENV_ variables."""

import json
import sys

import pytest

from tests.jobs.ranks import as_rank, environment, install, run

pytestmark = pytest.mark.needs("linux")

APPTAINER = f"""#!{sys.executable} -IS
import os, sys
prefix = "APPTAINERENV_"
kept = {{k.removeprefix(prefix): v for k, v in os.environ.items() if k.startswith(prefix)}}
os.execve(sys.argv[4], sys.argv[4:], kept)
"""
INSIDE = ("apptainer", "exec", "--cleanenv", "image.sif", "/usr/bin/env", "-0")


@pytest.fixture
def apptainer(tmp_path):
    return install(tmp_path, "apptainer", APPTAINER)


def test_the_plan_arrives_also_from_behind_a_script(crossed, apptainer, tmp_path):
    install(tmp_path, "wrapper", f"#!/bin/sh\nexec {' '.join(INSIDE)}\n")
    for program in (INSIDE, ["wrapper"]):
        seen = environment(run(*crossed.exec, *program, env=apptainer | as_rank(1)))
        assert (seen["CUDA_VISIBLE_DEVICES"], seen["OMP_NUM_THREADS"]) == ("2,3", "1")
        assert json.loads(seen["RANKPIN_PLAN"])["cpus"] == list(crossed.cpus()[1])


def test_the_jobs_gpus_and_the_users_threads_arrive(crossed, apptainer):
    given = {"CUDA_VISIBLE_DEVICES": "3", "APPTAINERENV_OMP_NUM_THREADS": "7"}
    seen = environment(run(*crossed.exec, *INSIDE, env=apptainer | given))
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["OMP_NUM_THREADS"]) == ("3", "7")
    assert "MKL_NUM_THREADS" not in seen


def test_a_native_script_forwards_its_table(rankpin, crossed, apptainer, tmp_path):
    install(tmp_path, "srun", '#!/bin/bash\nwhile [[ $1 = --* ]]; do shift; done; exec "$@"')
    script = rankpin("script", "--native", crossed.flag, "-n2", "--mpi=none", *INSIDE).stdout
    seen = environment(run("bash", "-c", script, env=apptainer | {"SLURM_LOCALID": "1"}))
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["OMP_NUM_THREADS"]) == ("2,3", "1")


@pytest.mark.parametrize("flag", ["--launcher-arg=--", "--directive="])
def test_under_pyxis_rankpin_is_mounted_beside_the_users_mounts(rankpin, flag):
    flags = (f"{flag}container-image=ubuntu", f"{flag}container-mounts=/data:/data")
    done = rankpin("script", *flags, "./app")
    [mounts] = [w for w in done.stdout.partition("\nsrun")[2].split() if "container-mounts" in w]
    assert mounts.startswith("--container-mounts=/data:/data,")
    assert any(sys.prefix.startswith(each.partition(":")[0]) for each in mounts.split(","))
    assert "use --native" in done.stderr
