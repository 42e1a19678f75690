import random
import re
from dataclasses import replace

import matplotlib
import pytest

from rankpin.jobs.report.page import charts
from rankpin.jobs.report.page.render import to_html
from rankpin.jobs.report.page.speed_plot import ranking_chart
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.sweep.folder import Folder, read_sweep
from rankpin.jobs.sweep.records import Mismatch, Record, RecordedBinding
from rankpin.kernels.workloads.metric import Metric
from rankpin.mapper import load_node, plan
from tests.jobs.report.browser import chromium
from tests.jobs.report.sweeps import (
    command,
    gemm_series,
    noisy,
    point,
    record,
    repeated,
    report_of,
    save,
    study,
)

HOSTILE = '</title></svg><img src=x onerror="alert(1)"><script>alert(1)</script>$\\frac{$ 測定'


def on_a_real_node(path, records):
    """With every bound rank where the planner puts it on a node of four GPUs."""
    folder, node = Folder(path), load_node(site="perlmutter")
    folder.create()
    name = folder.write_node(node)
    plans = {count: plan(node, ranks=count) for count in (1, 4)}

    def placed(rank, count):
        own = plans[count].ranks[rank.local_rank]
        gpus = tuple(gpu.pci for gpu in own.gpus)
        binding = RecordedBinding(own.cpus, own.threads, own.memory.policy, own.memory.nodes, gpus)
        return replace(rank, planned=rank.planned and binding)

    def moved(each):
        ranks = [placed(rank, each.point.config.ranks_per_node) for rank in each.ranks]
        return replace(each, node=name, ranks=tuple(ranks))

    return [moved(each) for each in records]


def campaign(path):
    """A sweep with something for every section. Rank 9, on node02, is slow."""
    rng, sides = random.Random(0), [128, 256, 512, 1024, 2048, 4096]
    records = [
        *gemm_series("cpu", sides, lambda n: 2e-6 + 2.3e-12 * n**3, noise=0.02),
        *gemm_series("gpu", sides, lambda n: 4e-6 + 5.6e-15 * n**3, noise=0.01),
        *gemm_series("fed", sides, lambda n: 3e-5 + 2.6e-10 * n**2 + 5.6e-15 * n**3, noise=0.01),
    ]
    for nodes in (1, 2, 4):
        for name, usual in {"auto": 0.04, "none": 0.05, "remote": 0.065}.items():

            def samples(rank, usual=usual):
                return noisy(rng, usual * (1.2 if rank == 9 else 1), noise=0.02)

            swept = point("copy", name, nodes, ranks=4, size=256 << 20)
            records += [record(swept, repeat, samples, gpus=True) for repeat in range(3)]
    astray = Mismatch("cpus", "node00", 0, "may run on CPUs 0-127, but the plan has 0-63")
    records[0] = replace(records[0], mismatches=(astray,), versions={"driver": "580.65"})
    records.append(Record(point("launch"), 0, "timeout", error="ran past 600 s", log="logs/a.log"))
    return save(path, on_a_real_node(path, records), name="acceptance")


def write_page(folder):
    page = folder / "report.html"
    page.write_text(to_html(SweepReport(read_sweep(folder))), encoding="utf-8")
    return page


def test_the_same_sweep_gives_the_same_page_whatever_the_matplotlibrc():
    report = report_of(study({"auto": 1, "none": 1.2}))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        styled = to_html(report)
    assert styled == to_html(report)


def test_a_lost_node_costs_only_its_picture(tmp_path):
    page = write_page(save(tmp_path, study({"auto": 1}, node="lost")))
    assert "No picture: cannot read" in page.read_text()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return write_page(campaign(tmp_path_factory.mktemp("campaign")))


@pytest.mark.system
@pytest.mark.needs("chromium")
class TestInChromium:
    def test_opens_offline_with_no_request_and_no_complaint(self, browser, page):
        browser.open(page)
        requests = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
        assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
        assert browser.seen("Log.entryAdded") == []

    def test_leads_with_the_best_configuration(self, browser, page):
        browser.open(page)
        (headline,) = browser.each("h1")
        assert headline.startswith("The fastest configuration in all 3 problems is 4 ranks")
        assert browser.each("#placement b")[0].startswith("auto is the best placement")
        assert "`" not in browser.evaluate("document.body.textContent")
        assert browser.each("header", "e.getBoundingClientRect().bottom")[0] < 400
        assert browser.each("section", "e.id") == [
            *["best", "placement", "scaling", "roofline", "ranks", "node"],
            *["binding", "failures", "points", "facts"],
        ]

    def test_every_picture_is_drawn_with_its_text_inside(self, browser, page):
        browser.open(page)
        for section, count in {
            "best": 1,
            "placement": 1,
            "scaling": 2,
            "roofline": 2,
            "node": 1,
        }.items():
            sizes = browser.each(f"#{section} figure > svg", "[e.clientWidth, e.clientHeight]")
            assert [width > 300 and height > 100 for width, height in sizes] == [True] * count
        sticks_out = """{
            const [text, frame] = [e, e.closest("svg")].map(each => each.getBoundingClientRect());
            return (text.left < frame.left - 2 || text.right > frame.right + 2) && e.textContent;
        }"""
        assert list(filter(None, browser.each("svg text", sticks_out))) == []
        assert "400 Tflop/s, memory 3.00 TB/s" in browser.each("#roofline text")

    def test_the_straggler_is_named_and_stands_out(self, browser, page):
        browser.open(page)
        (title,) = browser.each(".heat .slow", "e.title")
        assert title.startswith("rank 9 on node02: −1")
        assert "rank 9 on node02, GPU 0000:02:00.0" in browser.each("#ranks td")
        colours = browser.each(".heat td", "getComputedStyle(e).backgroundColor")
        assert (len(colours), colours.count(colours[9])) == (16, 1)
        assert "may run on CPUs 0-127" in browser.each("#binding")[0]

    @pytest.mark.parametrize("width", [1200, 400])
    def test_never_scrolls_sideways(self, browser, page, width):
        browser.open(page, width)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width

    def test_a_thousand_ranks_fit_a_screen(self, browser, tmp_path):
        swept = point(nodes=125, ranks=8)
        records = [record(swept, r, lambda rank: [1 + (rank == 777)]) for r in range(2)]
        browser.open(write_page(save(tmp_path, records)))
        assert browser.each(".heat .slow", "e.title") == ["rank 777 on node97: −50.0%"]
        assert len(browser.each(".heat i")) == 1000
        assert browser.each(".heat", "e.clientHeight")[0] < 300

    def test_users_text_stays_text(self, browser, tmp_path):
        text, metric = HOSTILE + "\x1b", Metric(HOSTILE, True)
        fields = {"metric": metric, "versions": {text: text}, "implementation": text}
        fields["mismatches"] = (Mismatch("cpus", text, 0, text),)
        records = [Record(command("x"), 0, "failed", error=text, log=text)]
        for n in (1, 2):
            for name, figure in ((text, 2.0), ("none", 1.0)):
                swept = command(f"'{HOSTILE}'", placement=name, ranks=4, env=[("A", text)], n=n)
                for each in repeated(swept, [figure] * 2, **fields):
                    ranks = tuple(replace(rank, host=text) for rank in each.ranks)
                    records.append(replace(each, ranks=ranks))
        browser.open(write_page(save(tmp_path, on_a_real_node(tmp_path, records), name=text)))
        assert browser.each("script, img, [onerror]") == []
        assert browser.evaluate("document.title").startswith(HOSTILE)
        for selector in ("h1", "#best", "#scaling figcaption", "#binding", "#facts"):
            assert HOSTILE in browser.each(selector)[0]
        assert any(each.startswith("</title></svg><img") for each in browser.each("#scaling text"))


def test_a_rate_far_above_the_measured_peak_is_not_given_as_a_share_of_it():
    page = to_html(report_of(gemm_series("cpu", [1024], lambda n: n**3 / 1e12)))
    assert "above the roof, which was therefore measured too low" in page


def test_one_wild_repeat_does_not_squeeze_the_other_speeds():
    wild = repeated(point(), [0.02, 1, 5]) + repeated(point(placement="none"), [2, 2, 2])
    report = report_of(wild)
    with charts.styled():
        ticks = re.findall(r">(\d+)</text>", ranking_chart(report.rankings, report.labels).svg)
    assert 100 <= max(map(int, ticks)) <= 150
