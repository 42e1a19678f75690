"""The bindings that centres recommend, and rankpin's own scripts, pass clean."""

import pytest

from rankpin.jobs.lint.linter import Submission, lint
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.mapper import load_node
from rankpin.mapper.topology.sites import known_sites
from tests.jobs.lint.scripts import LUMI_MASKS, job, linted
from tests.prerequisites import SHARED

SELECT = ("cat << END > pick", "export ROCR_VISIBLE_DEVICES=\\$SLURM_LOCALID", "exec \\$*", "END")
LUMI = "--partition=standard-g --nodes=2 --ntasks-per-node=8 --gpus-per-node=8"
BY_TABLE = """srun --cpu-bind=none --mem-bind=none bash -c 'i=$SLURM_LOCALID
    cpus=({}); memory=({})
    CUDA_VISIBLE_DEVICES=$i exec numactl -C ${{cpus[i]}} --membind ${{memory[i]}} ./app'"""

RECIPES = [
    (
        "lumi-g",
        job(LUMI, *SELECT, "srun --cpu-bind=map_cpu:49,57,17,25,1,9,33,41 ./pick <program> <args>"),
    ),
    (
        "lumi-g",
        job(
            LUMI,
            *SELECT,
            f'masks="{LUMI_MASKS[:31]}"; masks="${{masks}}{LUMI_MASKS[31:]}"'.replace("fe", "7e"),
            "export OMP_NUM_THREADS=6",
            "srun --cpu-bind=mask_cpu:${masks} ./pick ./app",
        ),
    ),
    (
        "lumi-g",
        job(LUMI, "srun -c7 --gpu-bind=map:4,5,2,3,6,7,0,1 --gres-flags=allow-task-sharing ./app"),
    ),
    (
        "frontier",
        job("-N1", "OMP_NUM_THREADS=7 srun -n8 -c7 --gpus-per-task=1 --gpu-bind=closest ./app"),
    ),
    (
        "perlmutter",
        job(
            "-N2 --ntasks-per-node=4 -c32 --exclusive --gpus-per-node=4 --gpu-bind=none",
            "export OMP_NUM_THREADS=16",
            'srun --cpu-bind=cores bash -c "CUDA_VISIBLE_DEVICES=\\$((3 - SLURM_LOCALID)) ./app"',
        ),
    ),
    ("alps-gh200", job("-N2 --ntasks-per-node=4 --gpus-per-task=1 -c72", "srun ./app")),
    (
        "polaris",
        job(
            "",
            "nodes=`wc -l < $PBS_NODEFILE`",
            "mpiexec -n $((nodes * 4)) --ppn 4 --depth=8 --cpu-bind depth \\",
            "  sh -c 'CUDA_VISIBLE_DEVICES=$((3 - PMI_LOCAL_RANK % 4)) ./app'",
        ),
    ),
    (
        "aurora",
        job(
            "",
            "export ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE OMP_NUM_THREADS=8",
            "cores=1-8:9-16:17-24:25-32:33-40:41-48:53-60:61-68:69-76:77-84:85-92:93-100",
            "mpiexec -n 12 -ppn 12 --cpu-bind=list:$cores \\",
            "  sh -c 'r=$PALS_LOCAL_RANKID; ZE_AFFINITY_MASK=$((r / 2)).$((r % 2)) ./app'",
        ),
    ),
    (
        "dgx-a100",
        job(
            "-N1 -n8 --exclusive",
            BY_TABLE.format("32-47 48-63 0-15 16-31 96-111 112-127 64-79 80-95", "2 3 0 1 6 7 4 5"),
        ),
    ),
    (
        "dgx-h100",
        job(
            "-N1 -n8 --exclusive",
            BY_TABLE.format("0-13 14-27 28-41 42-55 56-69 70-83 84-97 98-111", "0 0 0 0 1 1 1 1"),
        ),
    ),
]


@pytest.mark.parametrize(("site", "script"), RECIPES, ids=[site for site, _ in RECIPES])
def test_a_centres_recipe_is_clean(site, script):
    report = linted(script, site)
    assert (report.launches, report.findings) == (1, ())
    assert report.unevaluated == ()


@pytest.mark.parametrize("form", [(), ("--native",), ("--shared", "-c", 2)], ids=str)
@pytest.mark.parametrize("site", known_sites())
def test_our_own_scripts_are_clean_and_fully_evaluated(rankpin, site, form):
    script = rankpin("script", "--site", site, "-N", 2, "--mpi=pmix", *form, "./app").stdout
    report = linted(script, site)
    assert (report.launches, report.findings, report.unevaluated) == (1, (), ())


def test_the_table_of_a_native_script_is_read(rankpin):
    script = rankpin("script", "--site=lumi-g", "--native", "--mpi=pmix", "./app").stdout
    (finding,) = linted(script.replace("DEVICES=0 ", "DEVICES=4 ")).findings
    assert finding.message == "local ranks 0,4 get ROCR_VISIBLE_DEVICES=4, and a GPU idles"


@pytest.mark.needs("shared")
def test_native_scripts_are_clean_on_real_nodes(rankpin, tmp_path):
    nodes = [path for path in (SHARED / "topologies").glob("*.xml") if "nocores" not in path.name]
    assert nodes
    for path in nodes:
        script = rankpin("script", "--topology", path, "--native", "--mpi=pmix", "./app")
        report = lint(Submission(script.stdout, tmp_path), Machine(load_node(path)))
        assert (report.launches, report.findings) == (1, ()), path.name
