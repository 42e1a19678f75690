"""The lengths of a growing KV cache share a plan, and launch what a plan of their own would."""

import struct

import pytest

from rankpin.kernels.fused_attention import plans
from rankpin.kernels.runtime import launch
from rankpin.kernels.runtime.addresses import slot_bases
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.views import row_major_strides
from tests.kernels import paper_driver
from tests.kernels.machine_code import H100

pytestmark = pytest.mark.needs("module:cuda.bindings")

KEYS_WORD = 6  # in a map of the paper driver
ADDRESSES = (*(slot << 40 for slot in range(1, 5)), 0, 0, 0)


class Scratch:
    ptr = 9 << 40

    def __init__(self, size, stream):
        pass


@pytest.fixture
def enqueued(monkeypatch):
    """The launches, in place of a GPU."""
    launches = []
    paper_driver.install(monkeypatch)
    monkeypatch.setattr(launch.Kernel, "resident_blocks", H100.sms)
    monkeypatch.setattr(launch.KernelLaunch, "enqueue", lambda self, _: launches.append(self))
    yield launches
    plans.forward_plan.cache_clear()
    plans._decode_plan.cache_clear()


def fingerprints(keys, capacity=None, dim=128, batch=1):
    def fingerprint(shape, stored):
        return 0, "bfloat16", shape, row_major_strides(stored, 2), True, 0

    q = fingerprint((batch, 32, 1, 128), (batch, 32, 1, 128))
    kv = fingerprint((batch, 8, keys, 128), (batch, 8, capacity or keys, dim))
    return q, kv, kv, q, None, None, None


def run(arrays, portable=False, addresses=ADDRESSES):
    options = plans.Options(True, None, None, portable)
    plans.forward_plan(H100, arrays, options).run(0, addresses, Scratch)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("capacity", [None, 4096])
@pytest.mark.parametrize("portable", [False, True])
def test_each_step_launches_what_its_own_plan_would(enqueued, portable, capacity, batch):
    for keys in (2000, 2001, 2048, 2049, 2000, 3):
        arrays = fingerprints(keys, capacity, batch=batch)
        enqueued.clear()
        run(arrays, portable)
        call = plans._arguments(arrays, plans.Options(True, None, None))
        plan = plans.prepare(call, plans.choose(call.problem, H100, portable), H100)
        own = plan.launches
        own[0].bind(slot_bases(Scratch.ptr if plan.scratch_bytes else 0, ADDRESSES))
        assert [(each.kernel, each.blocks) for each in enqueued] == [
            (each.kernel, each.blocks) for each in own
        ]
        shared, expected = enqueued[0].params, own[0].params
        if portable:
            assert bytes(shared) == bytes(expected)
        else:  # which reads K and V through its tensor maps alone
            assert bytes(shared.problem.schedule) == bytes(expected.problem.schedule)
            for ours, exact in (shared.k, expected.k), (shared.v, expected.v):
                ours, exact = (struct.unpack("16Q", each) for each in (ours, exact))
                assert ours[:KEYS_WORD] + ours[KEYS_WORD + 1 :] == (
                    exact[:KEYS_WORD] + exact[KEYS_WORD + 1 :]
                )
                assert ours[KEYS_WORD] >= keys if keys >= 128 else ours[KEYS_WORD] == keys


def test_a_thousand_lengths_need_few_plans(enqueued):
    for keys in range(4000, 5000):
        run(fingerprints(keys))
    assert len(set(enqueued)) <= 4


def test_each_step_is_checked(enqueued):
    run(fingerprints(2000))
    with pytest.raises(BadArgument, match="k has byte strides"):
        run(fingerprints(2001, dim=132))
    k_end = ADDRESSES[1] + 8 * 2000 * 256
    behind_k = (*ADDRESSES[:3], k_end, 0, 0, 0)
    run(fingerprints(2000), addresses=behind_k)
    with pytest.raises(BadArgument, match="out overlaps k"):
        run(fingerprints(2001), addresses=behind_k)
