import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.attention import SUITE, AttentionCase
from rankpin.kernels.fused_attention import plans
from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.rounding import round_up
from rankpin.kernels.runtime.winners import save_winner
from tests.kernels.machine_code import H100, PORTABLE_DEVICES

lengths = st.integers(1, 300) | st.integers(1, 200_000)
shapes = st.builds(
    lambda batch, kv_heads, group, *rest: Shape(batch, kv_heads * group, kv_heads, *rest),
    *(st.integers(1, 40), st.integers(1, 16), st.sampled_from([1, 2, 7, 128])),
    *(lengths, st.just(0) | lengths, st.sampled_from(DIMS), st.booleans()),
)


def ranked(shape, device):
    return plans.FORWARD.ranked(Problem(shape, BF16), device)


@given(shapes, st.sampled_from([H100, *PORTABLE_DEVICES]), st.booleans())
def test_every_shape_has_configurations_whose_scratch_is_bounded(shape, device, backward):
    problem = Problem(shape, BF16, backward)
    backend = plans.chooser_of(problem).backend(problem, device)
    legal = backend.ranked(problem, device)
    assert {each.portable for each in legal} == {not (device is H100 and shape.keys)}
    dq_sums = 4 * round_up(shape.dim, 64) * shape.batch * shape.heads * round_up(shape.queries, 16)
    for each in legal:
        linear = 8 * shape.rows + (dq_sums if backward and each.fused else 0)
        assert (
            backend.scratch_bytes(each, problem, device) < (140e6 if backward else 100e6) + linear
        )


def test_decode_packs_the_group_and_splits_only_to_fill_the_gpu():
    many, one = (ranked(case.shape, H100)[0] for case in SUITE["decode"])
    assert (many.pack, many.splits) == (4, 1)
    assert one.pack == 4
    assert 0.95 < 8 * one.splits / H100.sms <= 1


@pytest.mark.parametrize(
    ("shape", "fused"),
    [
        (Shape(1, 16, 16, 16384, 16384, 128), True),
        (Shape(4, 16, 16, 4096, 4096, 128), True),
        (Shape(4, 32, 32, 4096, 4096, 64, causal=True), True),
        (Shape(16, 32, 32, 1024, 1024, 64, causal=True), False),
        (Shape(1, 16, 16, 16384, 16384, 128, sequences=1), False),
    ],
)
def test_long_sequences_get_the_fused_backward_pass_unless_it_must_be_deterministic(shape, fused):
    problem = Problem(shape, BF16, backward=True)
    assert plans.choose(problem, H100).fused == fused
    deterministic = plans.BACKWARD.ranked(problem._replace(deterministic=True), H100)
    assert not any(each.fused for each in deterministic)


@pytest.mark.needs("module:cuda.bindings")
def test_a_stored_winner_is_used_for_its_own_problem_only():
    shape = Shape(3, 5, 5, 777, 777, 128)
    first, *_, last = ranked(shape, H100)
    save_winner(plans.FORWARD.tuning_key(Problem(shape, BF16), H100), last, 1e-3)
    assert plans.choose(Problem(shape, BF16), H100) == last
    assert plans.choose(Problem(shape, FP16), H100) == first


def test_an_old_gpu_is_refused():
    with pytest.raises(NoKernel, match="V100: it needs an NVIDIA GPU from sm_80 on"):
        ranked(Shape(1, 1, 1, 1, 1, 64), dataclasses.replace(H100, name="V100", capability=70))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dim": 84}, "multiples of 8 up to 256"),
        ({"dtype": "fp8"}, "bf16"),
        ({"layout": "token_major"}, "token-major"),
        ({"keys": 0}, "keys 0"),
        ({"kv_heads": 3}, "cannot share"),
    ],
)
def test_an_impossible_case_is_refused_without_a_gpu(changes, message):
    with pytest.raises(RankpinError, match=message):
        dataclasses.replace(AttentionCase(1, 8, 128, 64), **changes)
