import pytest

from rankpin.jobs.report.series import curves, locate
from tests.jobs.report.sweeps import command, point, record, report_of


def found(points):
    rows = report_of([record(each, 0, 1) for each in points]).rows
    return [
        (*each.axes, each.fixed.get("shape"), [x for (x,) in each.rows])
        for each in curves(locate(rows))
    ]


@pytest.mark.parametrize(
    ("shapes", "pattern", "sizes"),
    [
        (["512x512x512", "128x128x128", "7x100x3"], "n×n×n", [128, 512]),
        (["1x4096x4096", "16x4096x4096", "4096x4096x4096"], "n×4096×4096", [1, 16, 4096]),
        (["256x128x192", "512x256x384"], "2n×n×(3/2)n", [128, 256]),
        (["64x64x32", "128x128x32"], "n×n×32", [64, 128]),
    ],
)
def test_shapes_that_grow_alike_are_one_series(shapes, pattern, sizes):
    assert found(point("gemm", shape=shape) for shape in shapes) == [("n", pattern, sizes)]


def test_a_grid_has_curves_along_both_axes():
    points = [point(nodes=nodes, size=size) for nodes in (1, 2) for size in (8, 64, 512)]
    assert found(points) == [("size", None, [8, 64, 512])] * 2 + [("nodes", None, [1, 2])] * 3


def test_numbers_kept_as_text_are_axes_and_words_are_not():
    assert found(command(steps=each) for each in ("1e3", 10)) == [("steps", None, [10, 1000])]
    assert found(point(env=[("T", each)]) for each in "12") == [("env.T", None, [1, 2])]
    assert found(command(shape=each) for each in ("round", "nan", "inf")) == []


def test_heads_of_keys_that_follow_the_heads_do_not_break_a_series():
    points = [point("attention", heads=count, kv_heads=count) for count in (4, 8)]
    assert found(points) == [("heads", None, [4, 8])]
