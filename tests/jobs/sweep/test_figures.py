"""From what ranks print or measure to a record's figure, and from a launch's end to its cause."""

import json
import os
from dataclasses import replace

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.folder import Folder, read_sweep
from rankpin.jobs.sweep.points import Placement, Point, RunConfig, Workload
from rankpin.jobs.sweep.records import GpuState, Mismatch, RankRecord, Record, RecordedBinding
from rankpin.jobs.sweep.running import failure
from rankpin.jobs.sweep.scanning import REQUIRED, Scanner, number
from rankpin.jobs.sweep.user_command import UserCommand
from rankpin.kernels.workloads.metric import Ceilings, Metric

POINT = Point.of(RunConfig(1, 3, None, (), Placement("auto", ())), Workload("gemm", ()))
BINDING = RecordedBinding((0,), 1, None, (), ())
RANKS = tuple(RankRecord(n, "n1", n, row, BINDING) for n, row in enumerate([(1, 4), (2, 3), ()]))
RECORD = Record(POINT, 0, "ok", metric=Metric("s", False), ranks=RANKS)


@pytest.mark.parametrize(
    ("metric", "figures"),
    [
        (Metric("B/s", True, work=8), [8, 4]),
        (Metric("s", False), [2, 4]),
        (Metric("", True), [1, 3]),
    ],
)
def test_the_slowest_rank_sets_the_figure(metric, figures):
    assert replace(RECORD, metric=metric).figures() == figures


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-20], "is damaged"),
        (lambda text: text.replace("[1,4]", "[NaN,4]"), "is damaged"),
        (lambda text: text.replace(POINT.id, "another"), "is damaged"),
        (lambda text: text.replace('"format":1', '"format":2'), "from a newer rankpin"),
    ],
)
def test_a_record_reads_back_unless_it_is_damaged_or_too_new(tmp_path, edit, message):
    folder = Folder(tmp_path)
    folder.create()
    folder.write_manifest("name", 2, [POINT])
    folder.write_record(RECORD)
    (result,) = read_sweep(tmp_path).results
    assert (result.status, result.records) == ("partial", (RECORD,))
    path = folder.record_path(POINT, 0)
    path.write_text(edit(path.read_text()))
    with pytest.raises(RankpinError, match=message):
        read_sweep(tmp_path)


def test_every_field_reads_back_and_later_keys_are_passed_over():
    gpu = GpuState("H100", "0000:01:00.0", 1755, 2619, 690.5, 61, ("power",))
    observed = RecordedBinding((0, 1), 5, "bind", (1,), (gpu.pci,), (0, 64))
    record = Record(
        *(POINT, 2, "ok", "2025-01-01", 1.5, "error", "logs/a.log", Metric("s", False, 1, 2, 3, 4)),
        *("ours", (RankRecord(1, "n1", 0, (0.5,), observed, BINDING, gpu),)),
        *((Mismatch("cpus", "n1", 1, "is astray"),), Ceilings(1, 2, 3), "node", ("srun",), "17"),
        *({"mpi": "5"}, {"name": "h100", "lock_hash": None}),
    )
    text = json.dumps(record.to_json())
    assert Record.from_json(json.loads(text), POINT) == record
    for key in ("repeat", "unit", "rank", "cpus", "pci", "flops_per_second"):
        text = text.replace(f'"{key}":', f'"later": [1], "{key}":')
    assert Record.from_json(json.loads(text), POINT) == record


@pytest.mark.parametrize("text", ["1500", "1.5e3", "1.5D+03", "1,500.0", "1500.", " 1500.0,"])
def test_numbers_as_programs_print_them(text):
    assert number(text) == 1500


@pytest.mark.parametrize("text", ["nan", "inf", "1,5", "fast", "1e999"])
def test_what_is_no_number_is_no_figure(text):
    with pytest.raises(RankpinError, match="not a finite number"):
        number(text)


def test_a_figure_survives_a_flood_of_later_output():
    options = {"command": "a", "pattern": r"^FOM (\d+)$", "unit": "", "better": "higher"}
    workload = Workload("command", (*options.items(), ("run.require", "^PASSED$")))
    scanner = Scanner(UserCommand.of(Point.of(POINT.config, workload)))
    for chunk in (b"PASSED\nFOM 1\r\nFO", b"M 2\r\n", *[b"\xff chatter\n" * 6000] * 100):
        scanner.feed(chunk)
    assert scanner.matches() == {"": "2", REQUIRED: ""}


@pytest.mark.parametrize(
    ("output", "oom_kills", "outcome"),
    [
        ("slurmstepd: error: Detected 1 oom-kill event(s)", 0, "out-of-memory"),
        ("srun: error: n1: task 0: Out Of Memory", 0, "out-of-memory"),
        ("terminate called after throwing 'std::bad_alloc'", 0, "out-of-memory"),
        ("rank 0 exited on signal 9 (Killed).", 1, "out-of-memory"),
        ("rank 0 exited on signal 9 (Killed).", 0, "failed"),
        ("malloc: Cannot allocate memory", 0, "out-of-memory"),
        ("cannot allocate 1.5 GiB", 0, "out-of-memory"),
        ("cannot allocate a licence", 0, "failed"),
        ("memory limit: 4 GB\nrank 0 exited on signal 11", 1, "failed"),
    ],
)
def test_running_out_of_memory_is_told_from_other_deaths(monkeypatch, output, oom_kills, outcome):
    monkeypatch.setattr(failure, "_SIGNAL_DELAY_SECONDS", 0)
    monkeypatch.delitem(os.environ, "SLURM_JOB_ID", raising=False)
    assert failure.diagnose(1, output, oom_kills)[0] == outcome


OPEN_MPI = "-" * 74 + "\nMPI_ABORT was invoked on rank 0\nwith errorcode 1.\n" + "-" * 74 + "\n"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (
            f"Fatal error:\nThere is no domain\ndecomposition\n\nSee the manual\n{OPEN_MPI}",
            "There is no domain decomposition",
        ),
        (f"ERROR: Bad grid\nLast command: run\n{OPEN_MPI}", "ERROR: Bad grid"),
        (
            "ranks: 3\nneeds a square\nsrun: error: n1: task 0: Exited with exit code 1\n",
            "needs a square",
        ),
        ("srun: error: Unable to create step\n", "Unable to create step"),
    ],
)
def test_a_failure_is_told_in_the_programs_own_words(output, message):
    assert failure.with_message("it failed", output).endswith(message)


@pytest.mark.parametrize(
    ("returncode", "output", "from_outside"),
    [
        (-9, "", True),
        (
            137,
            "slurmstepd: error: *** STEP 1.0 ON n1 CANCELLED ***\nsrun: error: task 0: Killed",
            True,
        ),
        (1, "rankpin: error: app was killed by signal 15 (Terminated) in rank 0", True),
        (137, f"{OPEN_MPI}slurmstepd: error: *** STEP 1.0 ON n1 CANCELLED ***", False),
        (
            1,
            "rankpin: error: app exited with status 3 in rank 0\nsrun: error: task 1: Killed",
            False,
        ),
        (139, "srun: error: n1: task 0: Segmentation fault", False),
    ],
)
def test_a_run_killed_from_outside_is_told_from_one_that_failed(returncode, output, from_outside):
    assert failure.was_killed_from_outside(returncode, output, started=True) == from_outside


def test_open_mpis_notices_are_not_taken_for_a_silent_programs_message():
    notices = (
        "Primary job  terminated normally, but 1 process returned\n"
        "a non-zero exit code. Per user-direction, the job has been aborted.",
        "mpiexec detected that one or more processes exited with non-zero status, thus causing\n"
        "the job to be terminated. The first process to do so was:\n\n  Exit code:    1",
    )
    output = "".join(f"{'-' * 74}\n{notice}\n{'-' * 74}\n" for notice in notices)
    assert failure.with_message("app exited with status 1", output) == "app exited with status 1"
