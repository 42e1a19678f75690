"""Lint's verdicts are held to a real Slurm: the mistake shows there, and the correction runs."""

import json

import pytest

from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.launcher import RANKPIN
from rankpin.jobs.lint.fixing import applied
from rankpin.jobs.lint.result import Correction
from rankpin.mapper import load_node
from rankpin.mapper.topology.narrowing import narrow
from tests.jobs.lint.scripts import job
from tests.tools.cluster import on_slurm

pytestmark = on_slurm

SHOW = "grep Cpus_allowed_list /proc/self/status 2>&1 | cut -f2 | sort -n | xargs"


def linted_there(cluster, folder, script, *flags):
    """On the cluster's login node, where lint asks Slurm."""
    done = cluster.run(
        *RANKPIN, "lint", "-", "--json", *flags, stdin=script, cwd=folder, timeout=300
    )
    return json.loads(done.stdout or pytest.fail(done.stderr))


def before_and_after(cluster, folder, script, rule, node=None):
    (folder / "node.json").write_text(json.dumps((node or load_node()).to_json()))
    result = linted_there(cluster, folder, script, "--topology=node.json")
    (finding,) = result["findings"]
    assert finding["rule"] == rule
    fixed = applied(script, [Correction(**each) for each in finding["corrections"]])
    return [cluster.batch(text, folder).strip() for text in (script, fixed)]


def inherits_cpus_per_task(cluster):
    return not "22.05" <= cluster.run("srun", "--version").stdout.split()[1] < "23.11"


@pytest.fixture
def last_cpu():
    return load_node().cores[-1].cpus[0]


@pytest.mark.parametrize(
    ("rule", "options", "flags"),
    [
        ("shared-node", "-n1", ""),
        ("small-step", "-n1 --exclusive", "-c1"),
        ("small-step", "-n1 --exclusive", "--exclusive"),
    ],
)
def test_a_mask_outside_the_step(cluster, tmp_path, last_cpu, rule, options, flags):
    script = job(options, f"srun {flags} --cpu-bind=map_cpu:{last_cpu} {SHOW}")
    before, after = before_and_after(cluster, tmp_path, script, rule)
    assert "CPU binding outside of job step allocation" in before
    assert after == str(last_cpu)


def test_a_short_list(cluster, tmp_path, last_cpu):
    script = job("-N1 -n2 --exclusive", f"srun --cpu-bind=map_cpu:{last_cpu} {SHOW}")
    before, after = before_and_after(cluster, tmp_path, script, "overlap")
    assert before == f"{last_cpu} {last_cpu}"
    assert len(set(after.split())) == 2


def test_a_wrappers_numactl_under_sruns_binding(cluster, tmp_path, last_cpu):
    wrapper = f"""sh -c 'exec numactl -C {last_cpu} "$@"' rank"""
    script = job("-N1 -n2 --exclusive", f"srun --cpu-bind=cores {wrapper} {SHOW}")
    before, after = before_and_after(cluster, tmp_path, script, "overlap")
    assert "out of range" in before or before == f"{last_cpu} {last_cpu}"
    assert len(set(after.split())) == len(after.split()) == 2


@pytest.mark.parametrize(
    ("variable", "wrong"), [("SLURM_PROCID", "0 1 2 3"), ("OMPI_COMM_WORLD_LOCAL_RANK", "")]
)
def test_a_gpu_chosen_by_the_wrong_rank(cluster, tmp_path, variable, wrong):
    rank = f"sh -c 'CUDA_VISIBLE_DEVICES=${variable} printenv CUDA_VISIBLE_DEVICES'"
    script = job("-N2 --ntasks-per-node=2", f"srun --mpi=pmix {rank} | sort | xargs")
    two_gpus = narrow(load_node(site="perlmutter"), environ={"CUDA_VISIBLE_DEVICES": "0,1"})
    outputs = before_and_after(cluster, tmp_path, script, "gpu-choice", two_gpus)
    assert outputs == [wrong, "0 0 1 1"]


def test_the_clusters_version_decides_whether_srun_inherits_cpus_per_task(cluster, tmp_path):
    script = job("-n1 -c2", "srun --cpu-bind=threads env -u OMP_NUM_THREADS nproc")
    if inherits_cpus_per_task(cluster):
        assert linted_there(cluster, tmp_path, script)["findings"] == []
    else:
        assert before_and_after(cluster, tmp_path, script, "cpus-per-task") == ["1", "2"]


def test_masks_under_an_inherited_cpus_per_task(cluster, tmp_path, last_cpu):
    script = job("-n1 -c1 --exclusive", f"srun --cpu-bind=map_cpu:{last_cpu} {SHOW}")
    result = linted_there(cluster, tmp_path, script)
    refused = "outside of job step allocation" in cluster.batch(script, tmp_path)
    assert bool(result["findings"] + result["advice"]) == refused


def test_without_a_site_the_partition_gives_the_node(cluster, tmp_path):
    script = job("-N1 -n2 --gpus-per-task=2", f"srun -c1 --cpu-bind=cores {SHOW}")
    result = linted_there(cluster, tmp_path, script)
    ranks = result["placements"][0]["ranks"]
    assert [format_ids(r["cpus"]) for r in ranks] == cluster.batch(script, tmp_path).split()
    assert [rank["gpus"] for rank in ranks] == [[0, 1], [2, 3]]
    elsewhere = linted_there(cluster, tmp_path, script, "--sbatch=--partition=another")
    assert elsewhere["placements"][0]["ranks"][0]["cpus"] is None
