"""Shapes as people type them, on the command line and in sweep files."""

import re

from rankpin.common.errors import RankpinError

_SIZE = re.compile(r"\s*(\d[\d_]{0,12}\.?\d*|\.\d+)(e[+-]?\d{1,2})?\s*")


def axes_of(shape: str) -> list[list[int]]:
    """`2x32/8x1e3` is [[2], [32, 8], [1000]]. What is no whole number gives an empty list."""
    axes = [axis.split("/") for axis in re.split("[x×*]", shape.lower())]
    if not all(_SIZE.fullmatch(size) for axis in axes for size in axis):
        return []
    sizes = [[float(size.replace("_", "")) for size in axis] for axis in axes]
    if not all(size.is_integer() for axis in sizes for size in axis):
        return []
    return [[*map(int, axis)] for axis in sizes]


def gemm_sizes(shape: str) -> tuple[int, int, int, int]:
    """The batch, M, N and K."""
    match axes_of(shape):
        case [[side]]:
            return 1, side, side, side
        case [[m], [n], [k]]:
            return 1, m, n, k
        case [[batch], [m], [n], [k]]:
            return batch, m, n, k
    raise RankpinError(
        f"{shape!r} is not a GEMM's shape; write MxNxK, BATCHxMxNxK or the side of a cube"
    )
