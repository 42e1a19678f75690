"""The best configuration of each problem, and the job that runs it."""

import json
import subprocess
from dataclasses import replace

import pytest

from rankpin.jobs.slurm.batch import Job
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.records import Figure, Provenance
from rankpin.kernels.workloads.metric import Metric
from tests.jobs.report.sweeps import command, point, repeated, report_of, save

ZONES, SECONDS = Metric("zones/s", True), Metric("s", False)


def measured(figure, wobble=0.01, metric=ZONES, fields=None, **axes):
    figures = (
        figure if isinstance(figure, list) else [figure * (1 + wobble * n) for n in (-1, 0, 1)]
    )
    return repeated(command(**axes), figures, metric=metric, **fields or {})


def test_the_fastest_configuration_leads_and_placement_comes_second(rankpin, tmp_path):
    records = [
        *measured(200),
        *measured(100, placement="none"),
        *measured(1000, ranks=2),
        *measured(995, wobble=-0.01, ranks=2, placement="none"),
    ]
    printed = rankpin("report", save(tmp_path, records)).stdout
    lines = printed.splitlines()
    assert lines[0] == "The fastest configuration is 2 ranks, placement auto: 1,000 zones/s."
    assert "To apply it: rankpin run -N 1 -n 2 -- ./app" in lines
    standings = [line.split()[-1] for line in lines if " zones/s " in line and "±" in line]
    assert standings == ["best", "tied", "slower", "slower"]
    assert printed.index("auto is the best placement: 100% faster") > printed.index("slower")
    assert "-n 1" not in printed

    document = json.loads(rankpin("report", tmp_path, "--json").stdout)
    (best,) = document["best"]
    assert (best["parameters"]["ranks_per_node"], round(best["figure"])) == (2, 1000)
    assert best["tied"] == [document["points"][3]["id"]]
    assert document["finding"]["command"] == best["command"]


def test_an_oversubscribed_and_wildly_noisy_case_is_named_and_does_not_lead():
    crowded = {"ranks": 2, "threads": 4}  # each rank has two CPUs
    report = report_of(
        [
            *measured(20, threads=2),
            *measured(19.9, wobble=-0.01, threads=2, placement="none"),
            *measured(10, **crowded),
            *measured([0.08, 0.2, 4], **crowded, placement="none"),
        ]
    )
    assert report.summary.headline.startswith("The fastest configuration is 1 rank × 2 threads")
    noise, _, crowding = report.summary.details[-3:]
    assert noise.startswith("Too noisy to put a figure on")
    assert crowding.startswith("Oversubscribed, with more threads than CPUs: [2 ranks × 4 threads")
    assert report.conclusion.headline == "Placement made no difference beyond noise"


@pytest.mark.parametrize(
    ("figures", "headline"),
    [
        ([[50, 100, 200], [120, 60, 90]], "Noise is too large to tell the fastest configuration"),
        ([[200], [100]], "Too few repeats to tell the fastest configuration"),
        ([[50, 100, 200]], "Noise is too large to rely on 1 of 1 point"),
    ],
)
def test_noise_that_supports_no_claim_is_the_headline(figures, headline):
    records = [each for n, own in enumerate(figures, 1) for each in measured(own, ranks=n)]
    assert (report_of(records).summary.headline, report_of(records).summary.command) == (
        headline,
        None,
    )


@pytest.mark.parametrize("problems", [1, 2])
def test_a_clear_winner_with_a_noisy_figure_is_named_as_noisy(problems):
    records = [
        each
        for n in range(problems)
        for ranks, figures in ((1, [10, 10.1, 9.9]), (2, [500, 1000, 2000]))
        for each in measured(figures, ranks=ranks, text="./app {n}", n=n)
    ]
    summary = report_of(records).summary
    assert summary.verdict == "best"
    assert summary.details[-1] == (
        "On ./app {n} n=0, the best's repeats differ by ±76.4%, too much to rely on its figure."
    )


def test_variables_and_varied_values_compete_but_parameters_do_not():
    tuned = {"text": "./app {n} {b}", "run.tuned": "b"}
    records = [
        each
        for n in (1, 2)
        for b, a in ((1, "x"), (2, "x"), (2, "y"))
        for each in measured(n + 10 * b + (a == "y") * 5, n=n, b=b, env=[("A", a)], **tuned)
    ]
    report = report_of(records)
    assert [ranking.best.command for ranking in report.rankings] == [
        f"A=y rankpin run -N 1 -n 1 -- ./app {n} 2" for n in (1, 2)
    ]
    assert report.summary.headline == (
        "The fastest configuration in both problems is 1 rank, b=2, A=y, placement auto"
    )


def test_across_node_counts_it_adds_efficiency_and_node_hours(rankpin, tmp_path):
    times = {2: 3600, 4: 2000, 8: 1800}
    records = [r for nodes, time in times.items() for r in measured(time, 0, SECONDS, nodes=nodes)]
    best = json.loads(rankpin("report", save(tmp_path, records), "--json").stdout)["best"]
    assert [each["efficiency"] for each in best] == pytest.approx([1, 0.9, 0.5])
    assert [each["node_hours"] for each in best] == pytest.approx([2, 4 * 2000 / 3600, 4])
    assert "90.0% 2.22" in " ".join(rankpin("report", tmp_path).stdout.split())


def test_one_configuration_can_lead_on_every_count_of_nodes():
    records = [
        r for n in (1, 2) for ranks in (1, 2) for r in measured(n * ranks, nodes=n, ranks=ranks)
    ]
    headline = report_of(records).summary.headline
    assert (
        headline == "The fastest configuration in both problems is 2 ranks a node, placement auto"
    )


def test_a_wild_point_does_not_widen_the_others_intervals():
    calm = [
        r
        for n in range(1, 6)
        for r in measured(100 - 8 * n, wobble=n % 2 / 100 + n / 1000, ranks=n)
    ]
    (ranking,) = report_of(calm + measured([0.1, 1, 9], ranks=6)).rankings
    assert [ranking.standing(row) for row in ranking.rows[1:5]] == ["slower"] * 4


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"run.setup": "make"}, True), ({"input.a": "b"}, True), ({"input.a": "a"}, False)],
)
def test_says_when_the_command_alone_is_not_enough(keys, said):
    details = report_of(measured(1, **keys) + measured(2, ranks=2, **keys)).summary.details
    assert details[-1].startswith("The command needs the inputs") == said


def test_the_command_overrides_a_thread_count_that_the_shell_has(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    (ranking,) = report_of(measured(1, threads=2)).rankings
    assert "OMP_NUM_THREADS=2 " in ranking.best.command


def test_a_configuration_that_failed_once_is_not_the_best(rankpin, tmp_path):
    flaky = measured(900, ranks=2)
    flaky[2] = replace(flaky[2], status="failed", metric=None, ranks=())
    save(tmp_path, measured(100) + flaky)
    (best,) = json.loads(rankpin("report", tmp_path, "--json").stdout)["best"]
    assert best["parameters"]["ranks_per_node"] == 1


def test_compare_judges_further_figures_too(rankpin, tmp_path):
    for name, stream in (("a", 10), ("b", 5)):
        fields = {"further": {"stream": Figure(stream, "GB/s", True)}}
        save(tmp_path / name, measured(100, fields=fields, **{"figure.stream.unit": "GB/s"}))
    done = rankpin("compare", tmp_path / "a", tmp_path / "b")
    assert (done.returncode, "1 slower, 1 same" in done.stdout) == (1, True)
    assert "./app figure=stream" in done.stdout


class TestItsJob:
    def test_has_the_counts_the_placement_the_variables_and_the_sweeps_settings(
        self, rankpin, tmp_path
    ):
        best = {"nodes": 2, "ranks": 4, "threads": 2, "placement": "packed", "env": [("A", "x y")]}
        records = measured(1, nodes=2) + measured(2, **best)
        save(tmp_path, records)
        points = [records[0].point, records[-1].point]
        Folder(tmp_path).write_manifest("mine", 3, points, Job(account="old", partition="gpu"))
        script = rankpin("script", "--from", tmp_path, "-A", "new", "-t", "30").stdout
        for line in (
            "--nodes=2",
            "--ntasks-per-node=4",
            "--partition=gpu",
            "--account=new",
            "--time=30",
        ):
            assert f"#SBATCH {line}\n" in script
        assert " 'A=x y'\n" in script
        assert "exec --cores-per-rank 2 --threads-per-rank 2 -- ./app\n" in script

    def test_unbound_ranks_run_as_they_were_measured(self, rankpin, tmp_path):
        (tmp_path / "in put").write_text("mesh\n")
        own = {"run.directory": "fresh", "input.a/b": "in put", "run.setup": "cp a/b c"}
        own["text"] = "sh -c 'cat c; echo $OMP_NUM_THREADS'"
        fields = {"provenance": Provenance(str(tmp_path), "sh", None)}
        save(tmp_path / "out", measured(2, placement="none", threads=2, fields=fields, **own))
        script = rankpin("script", "--from", tmp_path / "out").stdout
        without_slurm = 'SLURM_JOB_ID=7; srun() { while [[ $1 == -* ]]; do shift; done; "$@"; }\n'
        assert (
            subprocess.check_output(["bash", "-c", without_slurm + script], text=True)
            == "mesh\n2\n"
        )
        assert (tmp_path / "run-7/c").exists()
        assert " exec " not in script

    def test_several_problems_are_listed_and_one_is_chosen(self, rankpin, tmp_path):
        save(tmp_path, [r for n in (10, 20) for r in measured(n, text="./app {n}", n=n)])
        done = rankpin("script", "--from", tmp_path)
        assert (done.returncode, "\n  2. ./app {n} n=20: 1 rank" in done.stderr) == (2, True)
        for choice in ("2", "n=20"):
            assert (
                "-- ./app 20\n" in rankpin("script", "--from", tmp_path, "--problem", choice).stdout
            )
        assert "picks none" in rankpin("script", "--from", tmp_path, "--problem", "3").stderr

    def test_takes_another_program_and_a_built_in_workload_needs_one(self, rankpin, tmp_path):
        save(tmp_path, repeated(point(ranks=2, threads=2), [1, 1]))
        assert "name your own program" in rankpin("script", "--from", tmp_path).stderr
        assert (
            "-- ./mine -t 2\n"
            in rankpin("script", "--from", tmp_path, "./mine", "-t", "{threads}").stdout
        )

    @pytest.mark.parametrize(
        ("words", "warnings"),
        [
            (["-b", "{block}"], []),
            (["--block=64", "{print}"], []),
            ([], ["the best had block=64, but this command has no {block}"]),
            (["{block}", "{thread}"], ["{thread} stays as it is: unknown placeholder 'thread'"]),
        ],
    )
    def test_warns_of_a_program_that_would_miss_a_value(self, rankpin, tmp_path, words, warnings):
        save(tmp_path, measured(1, text="./app {block}", block=64, **{"run.tuned": "block"}))
        said = rankpin("script", "--from", tmp_path, "--", "true", *words).stderr.splitlines()
        assert [line.removeprefix("rankpin: ").split(" (did")[0] for line in said] == warnings

    @pytest.mark.parametrize("flags", [["-n", "4"], ["--smt", "2"], ["--shared"]])
    def test_what_would_change_the_configuration_is_refused(self, rankpin, tmp_path, flags):
        done = rankpin("script", "--from", save(tmp_path, measured(1)), *flags)
        assert (done.returncode, "--from" in done.stderr) == (2, True)
