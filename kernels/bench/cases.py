"""Cases from the words that a user types."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankpin.common.errors import RankpinError, unknown
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.fused_attention import suite as attention_suite
from rankpin.kernels.fused_attention.trial import AttentionCase
from rankpin.kernels.matmul import suite as gemm_suite
from rankpin.kernels.matmul.trial import GemmCase

Groups = Mapping[str, Sequence[Case]]

SUITES: dict[str, Groups] = {"gemm": gemm_suite.SUITE, "attention": attention_suite.SUITE}
_USUAL_SHAPES = {"gemm": ("4096", "8192"), "attention": ("4x16x4096x128",)}
_SIZE = r"(\d{1,10})"
_SIZES = rf"{_SIZE}(?:/{_SIZE})?"


@dataclass(frozen=True)
class Variant:
    """All that describes a case but its shape."""

    dtype: str = "bf16"
    layout: str | None = None
    causal: bool = False
    portable: bool = False


def kernel_named(name: str) -> str:
    if name.lower() not in SUITES:
        raise RankpinError(unknown("kernel", name, SUITES))
    return name.lower()


def cases_of(kernel: str, shapes: Sequence[str], variant: Variant) -> list[Case]:
    """Without shapes, the kernel's usual ones."""
    make = _gemm if kernel == "gemm" else _attention
    return [make(shape, variant) for shape in shapes or _USUAL_SHAPES[kernel]]


def _plain(shape: str) -> str:
    return re.sub(r"\s*[X×*x]\s*", "x", shape.strip())


def _gemm(shape: str, variant: Variant) -> GemmCase:
    if variant.causal:
        raise RankpinError("--causal is for attention")
    sizes = _plain(shape).split("x")
    if len(sizes) not in (1, 3, 4) or not all(re.fullmatch(_SIZE, size) for size in sizes):
        raise RankpinError(
            f"{shape!r} is not a GEMM's shape; write MxNxK, BATCHxMxNxK or the side of a cube"
        )
    batch, m, n, k = map(int, ["1", *(sizes * 3 if len(sizes) == 1 else sizes)][-4:])
    layout = (variant.layout or GemmCase.layout).lower()
    return GemmCase(m, n, k, variant.dtype.lower(), layout, batch, variant.portable)


def _attention(shape: str, variant: Variant) -> AttentionCase:
    if not (found := re.fullmatch(f"{_SIZE}x{_SIZES}x{_SIZES}x{_SIZE}", _plain(shape))):
        raise RankpinError(
            f"{shape!r} is not an attention's shape; write BATCHxHEADSxLENGTHxDIM, with "
            "HEADS/KV_HEADS or QUERIES/KEYS where they differ, as in 32x32/8x1/8192x128"
        )
    batch, heads, queries, dim = map(int, found.group(1, 2, 4, 6))
    kv_heads, keys = (None if size is None else int(size) for size in found.group(3, 5))
    return AttentionCase(
        batch,
        heads,
        queries,
        dim,
        variant.causal,
        kv_heads,
        keys,
        variant.dtype.lower(),
        (variant.layout or AttentionCase.layout).lower(),
        variant.portable,
    )
