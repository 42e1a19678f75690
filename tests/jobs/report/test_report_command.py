import csv
import io
import json
import sys
from dataclasses import replace

import pytest

from rankpin.jobs.sweep.records import Mismatch, Record
from rankpin.kernels.workloads.metric import Metric
from tests.jobs.report.sweeps import command, point, record, repeated, save, study

OWN = Metric("", higher_is_better=True)


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "sweep", study({"auto": 1, "none": 1.25}, cases=2))


def test_the_table_follows_the_summary(rankpin, folder):
    done = rankpin("report", folder)
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert lines[0] == "The fastest configuration in both problems is 1 rank, placement auto."
    assert [line.split()[-1] for line in lines if "±" in line] == ["best", "slower"] * 2
    assert any(line.startswith("auto is the best placement") for line in lines)
    assert lines[-1] == "seeded: 4 points of 3 repeats: 4 ok."


def test_a_long_table_lists_every_point(rankpin, tmp_path):
    folder = save(tmp_path, study({"auto": 1}), pending=[point(size=n) for n in range(1, 400)])
    lines = rankpin("report", folder).stdout.splitlines()
    assert len({len(line) for line in lines if line.endswith(" pending")} - {len(lines[-1])}) == 1
    assert sum(line.endswith("  pending") for line in lines) == 399


def test_json_holds_each_points_own_figures(rankpin, tmp_path):
    def samples(rank):
        return [[1, 2, 4], [2, 1, 5]][rank]

    save(tmp_path, [record(point(ranks=2, size=8), 0, samples)])
    document = json.loads(rankpin("report", tmp_path, "--json").stdout)
    (entry,) = document["points"]
    assert (document["format"], entry["status"], entry["figure_unit"]) == (1, "ok", "B/s")
    assert (entry["parameters"]["size"], entry["figure"]) == (8, 1e9)
    assert entry["repeats"][0]["samples"] == [1e9, 1e9, 4e8]
    assert [rank["cpus"] for rank in entry["repeats"][0]["ranks"]] == [[0, 1], [2, 3]]


def test_a_points_entry_does_not_depend_on_the_others(rankpin, tmp_path):
    records = study({"auto": 1, "none": 1.25}, cases=3)
    few, all_ = (
        json.loads(rankpin("report", save(tmp_path / name, some), "--json").stdout)
        for name, some in (("few", records[:3]), ("all", records))
    )
    assert few["points"] == all_["points"][:1]
    assert (few["placements"], len(all_["placements"])) == ([], 3)


def test_unfinished_and_failed_points_are_shown_as_such(rankpin, tmp_path):
    failed = Record(point("copy"), 0, "timeout", error="ran past\n600 s", log="logs/a.log")
    records = [*repeated(point(size=1), [1, 1]), failed]
    save(tmp_path, records, pending=[point(size=2)], repeats=3)
    points = json.loads(rankpin("report", tmp_path, "--json").stdout)["points"]
    assert [(each["status"], each["figure"]) for each in points] == [
        ("partial", 1e9),
        ("timeout", None),
        ("pending", None),
    ]
    text = rankpin("report", tmp_path).stdout
    assert all(part in text for part in ("2 of 3", "ran past 600 s", "logs/a.log", "1 pending"))


def test_departures_from_the_plan_are_listed_and_planned_distance_is_not(rankpin, tmp_path):
    far = Mismatch("distance", "node00", 0, "is far from its GPU")
    astray = Mismatch("cpus", "node00", 0, "may run on CPUs 0-7")
    records = repeated(point(placement="remote"), [1, 1], mismatches=(far,))
    for size in (1, 2):
        records += repeated(point(size=size), [1, 1], mismatches=(astray,))
    text = " ".join(rankpin("report", save(tmp_path, records)).stdout.split())
    assert "auto rank 0 on node00 may run on CPUs 0-7 2 " in text
    assert "far from" not in text


def test_a_fallback_is_said_to_be_one(rankpin, tmp_path):
    save(tmp_path, study({"auto": 1}, implementation="CuPy matmul (fallback: no kernel)"))
    assert "CuPy matmul (fallback: no kernel)" in rankpin("report", tmp_path).stdout


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_csv_has_a_line_for_each_point_and_agrees_with_json(rankpin, folder):
    lines = read_csv(rankpin("report", folder, "--csv").stdout)
    points = json.loads(rankpin("report", folder, "--json").stdout)["points"]
    assert [(line["id"], line["placement"], float(line["figure"])) for line in lines] == [
        (each["id"], each["parameters"]["placement"], each["figure"]) for each in points
    ]


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", "\r=1", " =1"])
def test_csv_cells_never_become_formulas(rankpin, tmp_path, text):
    swept = command(text, placement=text, env=[("A", text)])
    save(tmp_path, repeated(swept, [-1.5], metric=replace(OWN, unit=text)))
    (line,) = read_csv(rankpin("report", tmp_path, "--csv").stdout)
    assert {line[name] for name in ("command", "placement", "env.A", "figure_unit")} == {f"'{text}"}
    assert line["figure"] == "-1.5"


def test_csv_keeps_awkward_text_and_names_apart(rankpin, tmp_path):
    save(tmp_path, repeated(command('a "b",\nç', status="mine"), [1], metric=OWN))
    (line,) = read_csv(rankpin("report", tmp_path, "--csv").stdout)
    assert (line["command"], line["parameter.status"], line["status"]) == (
        'a "b",\nç',
        "mine",
        "ok",
    )


def test_users_text_cannot_drive_the_terminal(rankpin, tmp_path):
    text = "[red]\x1b[2J"
    records = repeated(command(text, placement=text), [9, 9], metric=replace(OWN, unit=text))
    records += repeated(command(text, placement="none"), [1, 1], metric=replace(OWN, unit=text))
    printed = rankpin("report", save(tmp_path, records, name=text)).stdout
    assert "\x1b" not in printed
    assert r"[red]\x1b[2J is the best placement" in printed


@pytest.mark.parametrize("flags", [[], ["--json"], ["--csv"], ["--html"]])
@pytest.mark.parametrize("figures", [[], [0, 0], [-1, 1], [1e-30, 1e30]])
def test_any_figures_or_none_give_a_report(rankpin, tmp_path, flags, figures):
    points = [command(placement=name, ranks=2, n=n) for name in ("auto", "none") for n in (1, 2)]
    records = [each for swept in points for each in repeated(swept, figures, metric=OWN)]
    done = rankpin("report", save(tmp_path, records, pending=points, repeats=2), *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert "./app" in done.stdout


@pytest.mark.parametrize("flag", ["--json", "--csv", "--html"])
def test_writes_to_a_file_named_before_or_after_the_folder(rankpin, folder, tmp_path, flag):
    printed = rankpin("report", folder, flag).stdout
    assert rankpin("report", folder, flag, tmp_path / "a").stdout == ""
    assert rankpin("report", flag, tmp_path / "b", folder).returncode == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == printed.encode()


def test_a_page_is_not_poured_into_a_terminal(rankpin, folder, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    done = rankpin("report", folder, "--html")
    assert (done.stdout, done.stderr) == ("", f"rankpin: wrote {folder / 'report.html'}\n")
    assert (folder / "report.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "holds no sweep"),
        (["sweep", "--json", "--csv"], "choose one of"),
        (["sweep", "out.csv"], "add --json, --csv or --html"),
        (["sweep", "--csv", "missing/out.csv"], "cannot write"),
        (["sweep", "--csv", "."], "cannot write"),
        (["sweep", "--json", "sweep/sweep.json"], "choose another name"),
    ],
)
def test_bad_requests_get_one_message(rankpin, folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder.parent)
    done = rankpin("report", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize("samples", [[], [0], ["fast"]])
def test_damaged_samples_are_named(rankpin, tmp_path, samples):
    done = rankpin("report", save(tmp_path, [record(point(), 0, lambda rank: samples)]))
    assert (done.returncode, f"{point().id}.*.json are damaged" in done.stderr) == (2, True)
