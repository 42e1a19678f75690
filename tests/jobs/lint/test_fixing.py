import json
import random

import pytest

from tests.jobs.lint.scripts import job, linted, repaired

SCRIPT = job(
    "-N1 -n4 --gpus-per-node=4",
    "export OMP_NUM_THREADS=16",
    "#SBATCH --time=10",
    "srun -c 8 --cpu-bind=cores ./wrap.sh ./app",
)
WRAPPER = '#!/bin/bash\nexport CUDA_VISIBLE_DEVICES=0\nexec "$@"\n'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text(SCRIPT)
    (tmp_path / "wrap.sh").write_text(WRAPPER)
    (tmp_path / "wrap.sh").chmod(0o750)
    return tmp_path


def test_all_files_are_corrected_and_the_originals_kept(rankpin, folder):
    (folder / "job.sh.orig").write_text("older")
    result = rankpin("lint", "job.sh", "--site=perlmutter", "--fix")
    assert result.returncode == 0
    assert "\n-export CUDA_VISIBLE_DEVICES=0\n+export CUDA_VISIBLE_DEVICES=$" in result.stdout
    assert "Kept job.sh.orig.1 and wrap.sh.orig." in result.stdout
    kept = [
        (folder / name).read_text() for name in ("job.sh.orig", "job.sh.orig.1", "wrap.sh.orig")
    ]
    assert kept == ["older", SCRIPT, WRAPPER]
    assert (folder / "wrap.sh").stat().st_mode & 0o777 == 0o750
    again = json.loads(rankpin("lint", "job.sh", "--site=perlmutter", "--fix", "--json").stdout)
    assert (again["findings"], again["diff"], again["originals"]) == ([], "", [])


def test_a_mistake_without_a_correction_is_still_reported(rankpin, folder):
    (folder / "job.sh").write_text(job("-N1 -n4", "srun -c2 gmx mdrun $(echo -ntomp 512)"))
    result = rankpin("lint", "job.sh", "--fix")
    assert (result.returncode, list(folder.glob("*.orig"))) == (1, [])


def test_standard_input_cannot_be_fixed(rankpin):
    assert "plain file" in rankpin("lint", "-", "--fix").stderr


def cpus_in_use(result):
    return len({cpu for rank in result.placements[0].ranks for cpu in rank.cpus})


@pytest.mark.parametrize("seed", range(24))
def test_a_fix_lints_clean_and_idles_no_cpu_that_the_threads_could_use(seed):
    pick = random.Random(seed).choice
    site, gpus, cores = pick([("lumi-g", 8, 56), ("perlmutter", 4, 64), ("alps-gh200", 4, 288)])
    threads = pick([2, 7, 16, 100])
    binding = pick(["", "--cpu-bind=cores", "--cpu-bind=map_cpu:1,2,3,4,5,6,7,9", "-m block:block"])
    gpu = pick(["$SLURM_LOCALID", "$SLURM_PROCID", "0"])
    script = job(
        f"-N2 --ntasks-per-node={gpus} --gpus-per-node={gpus} --exclusive",
        f"export OMP_NUM_THREADS={threads}",
        f"srun -c{pick([1, 2, 7])} {binding} sh -c 'CUDA_VISIBLE_DEVICES={gpu} ./app'",
    )
    before, after = linted(script, site), repaired(script, site).result
    assert after.findings == ()
    assert cpus_in_use(after) >= max(cpus_in_use(before), min(threads * gpus, cores))
