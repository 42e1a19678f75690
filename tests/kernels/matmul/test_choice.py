import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gemm_shapes import random_cases
from rankpin.kernels.bench.gemm import LAYOUTS, GemmCase
from rankpin.kernels.matmul import cost, hopper_choice, split_k
from rankpin.kernels.matmul.call import CHOOSER
from rankpin.kernels.matmul.cost_features import work_of
from rankpin.kernels.matmul.hopper import scratch_bytes
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.rounding import ceil_div
from rankpin.kernels.runtime.winners import save_winner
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
    legal = CHOOSER.ranked(problem, H100)
    assert legal
    for config in legal:
        room = H100.resident_clusters(config.cluster_blocks)
        plan, clusters = config.schedule(config.kernel_problem(problem), H100)
        assert 1 <= clusters <= room
        assert plan.data_parallel_tiles + plan.stream_k_tiles == (
            plan.tiles_m * plan.tiles_n * problem.batch * plan.splits
        )
        assert (plan.splits - 1) * plan.k_tiles < problem.k_tiles <= plan.splits * plan.k_tiles
        assert plan.k_tiles_per_cluster * clusters >= plan.stream_k_tiles * plan.k_tiles
        assert 1 <= plan.k_tiles_per_cluster <= plan.k_tiles
        assert config.buffers(config.kernel_problem(problem), H100).stages >= 3
        partials = split_k.partial_bytes(problem, plan.splits) if plan.splits > 1 else 0
        assert partials + scratch_bytes(config, problem, H100) <= 32 << 20


@settings(max_examples=25, deadline=None)
@given(cases)
def test_the_model_counts_the_schedule_that_is_launched(case):
    problem = problem_for(case)
    kernels, table = hopper_choice._rows(problem.kind, H100, exhaustive=False)
    work = work_of(table, problem)
    assert np.isfinite(cost.nanoseconds(table, work)).all()
    for row in np.flatnonzero(work.legal):
        config = dataclasses.replace(kernels[row], splits=int(work.splits[row]))
        plan, clusters = config.schedule(config.kernel_problem(problem), H100)
        assert (plan.tiles_m, plan.tiles_n) == tuple(work.tiles[:, row])
        assert (plan.k_tiles, clusters) == (work.k_tiles[row], work.launched_clusters[row])
        assert plan.raster_along_m == work.is_fast[1, row]
        assert not config.stream_k or plan.k_tiles_per_cluster == work.tail_k_tiles[row]


def test_a_choice_does_not_depend_on_the_calls_before_it():
    """Or results would not repeat bit for bit from one run to the next."""
    problems = [problem_for(GemmCase(m, 1536, 7168)) for m in range(1, 20_000, 331)]
    in_turn = [hopper_choice.best(problem, H100) for problem in problems]
    for problem, chosen in zip(problems, in_turn, strict=True):
        hopper_choice._choices_by_m.cache_clear()
        assert hopper_choice.best(problem, H100) == chosen


def test_no_configuration_has_more_tiles_than_the_kernel_can_count():
    problem = problem_for(GemmCase(1, 17, 8, "fp16", batch=1 << 30))
    plans = (
        each.schedule(each.kernel_problem(problem), H100)[0]
        for each in CHOOSER.ranked(problem, H100)
    )
    assert {plan.data_parallel_tiles for plan in plans} == {1 << 30}


def best(*sizes):
    return CHOOSER.ranked(problem_for(GemmCase(*sizes)), H100)[0]


def test_the_model_knows_the_three_regimes():
    large, flat, deep = best(8192, 8192, 8192), best(8, 12288, 8192), best(128, 128, 1 << 18)
    assert large.tile_m * large.tile_n >= 128 * 256
    assert large.cluster_blocks == 2
    assert (flat.tile_n if flat.swapped else flat.tile_m) <= 64
    assert deep.splits >= 8


def test_one_tile_past_a_full_wave_does_not_cost_a_second_wave():
    problem = problem_for(GemmCase(12 * 128 + 8, 11 * 256, 16384))
    config = CHOOSER.ranked(problem, H100)[0]
    room = H100.resident_clusters(config.cluster_blocks)
    plan, _ = config.schedule(config.kernel_problem(problem), H100)
    assert plan.data_parallel_tiles % room == 0 or plan.data_parallel_tiles % room > 0.8 * room


@pytest.mark.parametrize(
    ("device", "dtype"),
    [(PORTABLE_DEVICES[0], "fp8"), (dataclasses.replace(H100, capability=0), "bf16")],
)
def test_a_gpu_that_we_do_not_serve_is_told_what_we_do(device, dtype):
    with pytest.raises(NoKernel, match="from sm_80 on"):
        CHOOSER.ranked(problem_for(GemmCase(64, 64, 64, dtype)), device)


@pytest.mark.needs("module:cuda.bindings")
def test_a_tuned_winner_overrides_the_model_for_its_own_problem_only():
    tuned, other = (problem_for(GemmCase(777, 776, k)) for k in (776, 784))
    winner = CHOOSER.ranked(tuned, H100)[5]
    save_winner(CHOOSER.tuning_key(tuned, H100, False), winner, 1e-5)
    assert CHOOSER.choose(tuned, H100, False) == winner
    assert CHOOSER.choose(other, H100, False) == CHOOSER.ranked(other, H100)[0]


@pytest.mark.parametrize("dtype", ["bf16", "fp64"])
def test_a_product_with_enough_work_keeps_most_sms_busy(dtype):
    for case in random_cases(seed=11, count=18):
        problem = problem_for(dataclasses.replace(case, dtype=dtype))
        config = CHOOSER.choose(problem, H100)
        blocks = ceil_div(case.m, config.tile_m) * ceil_div(case.n, config.tile_n)
        if getattr(config, "swapped", False):
            blocks = ceil_div(case.n, config.tile_m) * ceil_div(case.m, config.tile_n)
        assert getattr(config, "stream_k", False) or blocks * config.splits >= H100.sms / 3, case
