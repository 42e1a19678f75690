import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.kernels.errors import NoKernel
from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.choose import choose, ranked, tuning_key
from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.hopper_launch import scratch_bytes
from rankpin.kernels.matmul.trial import LAYOUTS, GemmCase
from rankpin.kernels.tuning.store import save_winner
from tests.kernels.machine_code import H100, PORTABLE_DEVICES
from tests.kernels.matmul.paper import problem_for

sides = st.integers(1, 300) | st.integers(1, 30_000)
cases = st.builds(
    GemmCase,
    *(sides, sides, sides),
    st.sampled_from(["bf16", "fp8", "tf32"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([1, 1, 7]),
)


@settings(max_examples=40)
@given(cases)
def test_every_legal_schedule_covers_the_work_once_within_the_gpu(case):
    problem = problem_for(case)
    legal = ranked(problem, H100)
    assert legal
    for config in legal:
        room = H100.room_for(config.cluster_blocks)
        plan, clusters = config.schedule(config.seen(problem), H100)
        assert 1 <= clusters <= room
        assert plan.whole_units + plan.streamed_units == (
            plan.rows * plan.columns * problem.batch * plan.splits
        )
        assert (plan.splits - 1) * plan.steps < problem.steps <= plan.splits * plan.steps
        assert plan.streamed_share * clusters >= plan.streamed_units * plan.steps
        assert not config.stream_k or plan.streamed_share < plan.steps
        assert config.buffers(config.seen(problem), H100).stages >= 3
        partials = split_k.partial_bytes(problem, plan.splits) if plan.splits > 1 else 0
        assert partials + scratch_bytes(config, H100) <= 32 << 20


def test_no_configuration_has_more_tiles_than_the_kernel_can_count():
    problem = problem_for(GemmCase(1, 17, 8, "fp16", batch=1 << 30))
    plans = (each.schedule(each.seen(problem), H100)[0] for each in ranked(problem, H100))
    assert {plan.whole_units for plan in plans} == {1 << 30}


def best(*sizes):
    return ranked(problem_for(GemmCase(*sizes)), H100)[0]


def test_the_model_knows_the_three_regimes():
    large, flat, deep = best(8192, 8192, 8192), best(8, 12288, 8192), best(128, 128, 1 << 18)
    assert large.tile_m * large.tile_n >= 128 * 256
    assert large.cluster_blocks == 2
    assert (flat.tile_n if flat.swapped else flat.tile_m) <= 64
    assert deep.splits >= 8


def test_one_tile_past_a_full_wave_does_not_cost_a_second_wave():
    problem = problem_for(GemmCase(12 * 128 + 8, 11 * 256, 16384))
    config = ranked(problem, H100)[0]
    room = H100.room_for(config.cluster_blocks)
    plan, _ = config.schedule(config.seen(problem), H100)
    assert plan.whole_units % room == 0 or plan.whole_units % room > 0.8 * room


@pytest.mark.parametrize(
    ("device", "dtype"),
    [(PORTABLE_DEVICES[0], "fp8"), (dataclasses.replace(H100, capability=0), "bf16")],
)
def test_a_gpu_that_we_do_not_serve_is_told_what_we_do(device, dtype):
    with pytest.raises(NoKernel, match="from sm_80 on"):
        ranked(problem_for(GemmCase(64, 64, 64, dtype)), device)


@pytest.mark.needs("module:cuda.bindings")
def test_a_tuned_winner_overrides_the_model_for_its_own_problem_only():
    tuned, other = (problem_for(GemmCase(777, 776, k)) for k in (776, 784))
    winner = ranked(tuned, H100)[5]
    save_winner(tuning_key(tuned, H100, False), winner, 1e-5)
    assert choose(tuned, H100, False) == winner
    assert choose(other, H100, False) == ranked(other, H100)[0]


@pytest.mark.parametrize(
    ("config", "sideways"),
    [
        (HopperConfig(128, 128, 2, 1), True),
        (HopperConfig(128, 128, 1, 2), False),
        (HopperConfig(192, 64), True),
        (HopperConfig(64, 192), False),
    ],
    ids=str,
)
def test_neighbours_share_the_larger_load_that_is_not_multicast(config, sideways):
    plan, _ = config.schedule(problem_for(GemmCase(4096, 4096, 4096)), H100)
    assert plan.sideways == sideways


def test_a_few_short_rows_that_every_cluster_needs_are_multicast():
    """Otherwise requests queue for those few cache lines, at 0.6 of the speed."""
    config = ranked(problem_for(GemmCase(40, 7424, 1664, layout="tn")), H100)[0]
    assert (config.cluster_m if config.swapped else config.cluster_n) > 1
