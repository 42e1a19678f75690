import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.launcher import RANKPIN
from tests.jobs.lint.scripts import LUMI_JOB, LUMI_MASKS, MASKS_IN_CPU_ORDER, job, linted

RIGHT = f"srun --cpu-bind=mask_cpu:{LUMI_MASKS}"
WRONG = job(LUMI_JOB, "export OMP_NUM_THREADS=8", f"{RIGHT} ./app")


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("srun --cpu-bind=$(./masks.py) ./app", "the value of --cpu-bind"),
        ("srun $FLAGS ./app", "any options in $FLAGS"),
        ("$LAUNCH ./app", "the command $LAUNCH"),
        ("source site.env", "what site.env sets"),
        (f"{RIGHT} ./absent.sh ./app", "what ./absent.sh does"),
        (f"OMP_NUM_THREADS=$1 {RIGHT} ./app", "the value of OMP_NUM_THREADS"),
        (f"{RIGHT} sh -c 'ROCR_VISIBLE_DEVICES=$(pick) ./app'", "which GPU each rank is given"),
        (f"srun --cpu-bind=mask_cpu:{MASKS_IN_CPU_ORDER} ./app", "ranks 0-1,4-7 are far"),
        ("srun --cpu-bind=mask_cpu:fe,xyz ./app", "an entry that is not valid"),
        ("srun -n $N ./app", "the number of ranks"),
        ("srun -c 64 ./app", "the step asks for more CPUs than the job has"),
        ("srun -c7 torchrun --nproc-per-node=$N a.py", "how many workers torchrun starts"),
        ('srun -c7 sh -c "$PROFILER ./app"', "what $PROFILER does"),
        ("srun -n1 ./a : -n1 ./b", "several programs"),
        ("jsrun ./app", "the binding of jsrun"),
        ("f() { f; }; f", "too involved"),
    ],
)
def test_what_cannot_be_evaluated_is_said_and_is_no_mistake(line, what):
    report = linted(job(LUMI_JOB, line))
    assert report.findings == ()
    assert [each.line for each in report.unevaluated if what in each.message] == [6]


@pytest.mark.parametrize(("sizes", "mistakes"), [("14 14", 1), ("1 7 14 28", 0)])
def test_launches_in_loops_branches_and_functions_are_found_once(sizes, mistakes):
    script = job(
        LUMI_JOB,
        f'launch() {{ {RIGHT} "$@"; }}',
        f"for t in {sizes}; do",
        "  if [ -f input ]; then OMP_NUM_THREADS=$t launch ./app | tee log; fi",
        "done",
    )
    result = linted(script)
    (finding,) = (*result.findings, *result.advice)
    assert len(result.findings) == mistakes
    assert (finding.line, finding.rule) == (6, "threads")
    assert "14 threads" in finding.message


def test_the_directives_of_a_script_within_are_not_late():
    script = job("-N1", "sbatch <<END", "#!/bin/bash", "#SBATCH -N2", "srun ./app", "END")
    assert linted(script).findings == ()


def test_nothing_is_run_or_written(rankpin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text(
        job("-N1", "touch a; echo > b", "srun -c $(touch c) `touch d`")
    )
    assert rankpin("lint", "job.sh", "--site", "lumi-g").returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["job.sh"]


@pytest.mark.parametrize(
    "saved",
    [WRONG.encode(), WRONG.replace("\n", "\r\n").encode("utf-8-sig"), WRONG.encode("utf-16")],
)
def test_the_report(rankpin, tmp_path, monkeypatch, saved):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_bytes(saved)
    result = rankpin("lint", "job.sh", "--site", "LUMI-G")
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "job.sh:7: threads: local rank 0 starts 8 threads on 7 CPUs (likewise ranks 1-7)",
        "     6 - export OMP_NUM_THREADS=8",
        "     6 + export OMP_NUM_THREADS=7",
        "",
        "Found 1 mistake in 1 launch.",
    ]


def test_a_script_on_standard_input():
    result = subprocess.run([*RANKPIN, "lint", "-"], input=WRONG, capture_output=True, text=True)
    assert (result.returncode, result.stdout[:13]) == (1, "-:7: threads:")


def test_json_and_ignoring(rankpin, tmp_path):
    (path := tmp_path / "job.sh").write_text(WRONG)
    document = json.loads(rankpin("lint", path, "--json").stdout)
    assert document["placements"][0]["ranks"][4] == {
        "cpus": [*range(1, 8)],
        "threads": 8,
        "gpus": None,
    }
    (finding,) = document["findings"]
    assert (document["format"], finding["line"], finding["rule"]) == (1, 7, "threads")
    assert finding["corrections"] == [
        {
            "file": None,
            "line": 6,
            "old": "export OMP_NUM_THREADS=8",
            "new": "export OMP_NUM_THREADS=7",
        }
    ]
    assert "--topology or --site" in document["unevaluated"][0]["message"]
    assert rankpin("lint", path, "--ignore", "threads").returncode == 0
    assert "did you mean 'threads'" in rankpin("lint", path, "--ignore", "thread").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        (b"", "not a script"),
        (b"\x7fELF\0", "not a script"),
        (b"#!/usr/bin/env python3\n", "not a script"),
        (b"#!/bin/bash\nsrun 'app\n", "line 2: a quote is never closed"),
        (b'#!/bin/bash\n#SBATCH -J "a\n', "line 2: the directive"),
        (b"srun \\ \n  app\n", "line 1: a space follows the backslash"),
        (b"cat <<END\nEND \nsrun app\n", "line 1: the here-document never ends"),
        (b"#" * 300_000, "larger than the limit"),
    ],
    ids=range(9),
)
def test_bad_files(rankpin, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "job.sh").write_bytes(content)
    result = rankpin("lint", tmp_path / "job.sh")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


PIECES = [
    *(
        "srun ",
        "mpiexec ",
        "env ",
        "bash -c ",
        "numactl -C ",
        "taskset ",
        "exec ",
        "export ",
        "./a ",
    ),
    *(
        "--cpu-bind=",
        "mask_cpu:",
        "map_ldom:",
        "list:",
        "--gpu-bind=",
        "-n",
        "-c",
        "-- ",
        "#SBATCH ",
    ),
    *(
        "OMP_NUM_THREADS=",
        "ROCR_VISIBLE_DEVICES=",
        "$SLURM_LOCALID",
        "$(",
        "${",
        "$((",
        "<<E\n",
        "E",
    ),
    *" \n'\"\\`()}[];,:*-=029fx",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_report_or_a_refusal(text):
    script = job(LUMI_JOB, f"srun {text}")
    try:
        lines = [finding.line for finding in linted(script).findings]
    except RankpinError as refusal:
        lines = [int(str(refusal).partition(":")[0].removeprefix("line "))]
    assert all(6 <= line <= script.count("\n") + 1 for line in lines)
