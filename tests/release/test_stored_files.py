"""What users stored with the release opens whole, and its job scripts still run."""

import json
import re
import shutil
import subprocess

import pytest

from rankpin.mapper import Plan
from tests.release.surface import assert_keeps_keys, released
from tests.tools.cluster import on_slurm

needs_mpi = pytest.mark.needs("linux", "mpiexec", "module:mpi4py")


def slurm_test(function):
    for mark in on_slurm:
        function = mark(function)
    return function


def assert_holds(new, old, path=""):
    """`new` has all of `old`, and perhaps more keys."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        for key in old.keys() - {"format"}:
            assert_holds(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), path


@pytest.fixture
def printed(rankpin, work):
    def run(command):
        done = rankpin(*command.split(), "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_a_plan_opens_whole():
    assert_holds(Plan.from_json(released("plan.json")).to_json(), released("plan.json"))


@pytest.mark.parametrize("source", ["--topology node.json", "--site centre"])
def test_a_saved_node_and_a_site_file_give_the_same_node_and_places(printed, source):
    assert_holds(printed(f"topo {source}"), released("node.json"))
    kept = ("cpus", "threads", "memory", "gpus")
    places = [{key: rank[key] for key in kept} for rank in released("plan.json")["ranks"]]
    assert_holds(printed(f"plan {source}")["ranks"], places)


def test_a_sweep_file_gives_the_same_points_under_the_same_ids(printed):
    points = printed("sweep every-key.yaml --dry-run")["points"]
    assert_holds(points, released("every-key.json")["points"])


@pytest.mark.parametrize("folder", ["interrupted", "placements"])
def test_results_report_the_same_figures(printed, folder):
    report, old = printed(f"report {folder}"), released(f"{folder}.json")
    assert_holds(report, {key: old[key] for key in ("name", "software", "points")})


def records(work):
    return {path.name: path.read_bytes() for path in work.glob("*/records/*.json")}


def assert_only_the_two_missing_runs_ran(work, folder, printed):
    assert (work / "runs").read_text() == "128\n128\n"
    points = printed(f"report {folder}")["points"]
    assert [(point["status"], len(point["repeats"])) for point in points] == [("ok", 2)] * 3
    for new, old in zip(points, released("interrupted.json")["points"], strict=True):
        assert_holds(new["repeats"][: len(old["repeats"])], old["repeats"])


@needs_mpi
def test_a_half_finished_sweep_resumes_without_repeating_a_run(printed, work):
    before = records(work)
    printed("sweep solver.yaml --out interrupted")
    assert before.items() <= records(work).items()
    assert_only_the_two_missing_runs_ran(work, "interrupted", printed)


@slurm_test
def test_a_sweep_that_was_queued_before_the_upgrade_runs_after_it(printed, work, cluster):
    shutil.copytree(work / "interrupted", work / "submitted", dirs_exist_ok=True)
    for empty in ("locks", "launches"):  # git keeps no empty folder
        (work / "submitted" / empty).mkdir()
    [script] = work.glob("submitted/jobs/*/script.sh")
    job = cluster.run("sbatch", "--parsable", "--hold", script, cwd=work).stdout.strip()
    about = script.with_name("job.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"id": job}))
    status = cluster.run("rankpin", "sweep", "submitted", "--status", "--json", cwd=work)
    assert_keeps_keys("sweep submitted --status", json.loads(status.stdout))
    cluster.run("scontrol", "release", job)
    cluster.wait(timeout=300)
    assert_only_the_two_missing_runs_ran(work, "submitted", printed)


def planned_cpus(output):
    return [json.loads(plan)["cpus"] for plan in re.findall(r"^plan: (.+)$", output, re.MULTILINE)]


@pytest.mark.needs("linux")
@pytest.mark.parametrize("script", ["exclusive.sh", "shared.sh"])
def test_a_job_script_still_starts_a_bound_rank(work, script):
    without_slurm = 'srun() { while [[ $1 == -* ]]; do shift; done; "$@"; }; source "$0"'
    output = subprocess.check_output(["bash", "-c", without_slurm, work / script], text=True)
    assert len(planned_cpus(output)) == 1
    assert (work / "runs").read_text() == "a b\n"


@slurm_test
@pytest.mark.parametrize(("script", "ranks"), [("exclusive.sh", 2), ("shared.sh", 1)])
def test_a_job_script_still_runs_on_slurm(work, cluster, script, ranks):
    masks = planned_cpus(cluster.batch((work / script).read_text(), work))
    assert len({tuple(cpus) for cpus in masks}) == ranks
    assert (work / "runs").read_text() == "a b\n" * ranks
