"""A plan that was packed for shapes alone launches what one packed for the addresses would."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.product import Arguments
from rankpin.kernels.runtime.addresses import LINE_BYTES, placeholder, slot_bases
from rankpin.kernels.runtime.dtypes import BF16, FP64
from tests.kernels import paper_driver
from tests.kernels.machine_code import H100
from tests.kernels.matmul.paper import array

pytestmark = pytest.mark.needs("module:cuda.bindings")

SCRATCH = 0x7E00_0000_0000


@pytest.fixture(autouse=True, scope="module")
def driver():
    with pytest.MonkeyPatch.context() as monkeypatch:
        paper_driver.install(monkeypatch)
        yield


def symbolic(views):
    return [
        view._replace(pointer=placeholder(position) + view.pointer % LINE_BYTES)
        for position, view in enumerate(views)
    ]


def packed(plan, addresses):
    for launch in plan.launches:
        launch.bind(slot_bases(SCRATCH, addresses))
    return [(each.kernel.source, each.blocks, bytes(each.params)) for each in plan.launches]


sides = st.sampled_from([1, 3, 64, 1000, 4096, 4099, 30_000])
offsets = st.sampled_from([0, 0, 8, 16, 64])


@settings(max_examples=60, deadline=None)
@given(sides, sides, sides, st.sampled_from([BF16, FP64]), st.data())
def test_relocated_launches_equal_those_packed_in_place(m, n, k, dtype, data):
    views = []
    for shape in (m, k), (k, n), (m, n):
        view = array(shape, dtype, transposed=data.draw(st.booleans()))
        if data.draw(st.integers(0, 5)) == 0:
            view = view._replace(strides=(-view.strides[0], view.strides[1]))
        views.append(view._replace(pointer=view.pointer % (1 << 50) + data.draw(offsets)))
    plan = prepare(Arguments(*symbolic(views)), H100)
    for shifts in (1, 1, 1), (2, 1, 1), (1, 3, 2), (1, 1, 1):
        moved = [
            view._replace(pointer=view.pointer + (shift << 50) + shift * LINE_BYTES)
            for view, shift in zip(views, shifts, strict=True)
        ]
        expected = packed(prepare(Arguments(*moved), H100), ())
        assert packed(plan, [view.pointer for view in moved]) == expected


def test_overlap_is_judged_on_each_runs_addresses():
    a, b, out = array((64, 32), BF16), array((32, 48), BF16), array((64, 48), BF16)
    check = prepare(Arguments(*symbolic([a, b, out])), H100).check
    for distance in (64 * 32 * 2, -64 * 48 * 2):
        check((a.pointer, b.pointer, a.pointer + distance))
        with pytest.raises(ValueError, match="out overlaps a"):
            check((a.pointer, b.pointer, a.pointer + distance - (2 if distance > 0 else -2)))
    check((a.pointer, a.pointer, out.pointer))
