"""Ranking the Hopper kernel's configurations, and choosing one for a call that was not tuned."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankpin.kernels.matmul import cost
from rankpin.kernels.matmul.cost_features import Array, ConfigTable, table_of, work_of
from rankpin.kernels.matmul.hopper_config import HopperConfig, every_kernel
from rankpin.kernels.matmul.problem import Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.rounding import round_up

# The kernels that an untuned call chooses among: few enough to be compiled ahead, and to be ranked
# within a call. benchmarks/gemm_shortlist.py picks them. Each is a tile and a cluster, then `t` if
# it is swapped, and `k` for stream-K or `s` for split-K.
_SHORTLIST = """
64x16/1x1 64x16/1x1s 64x32/1x1 64x32/1x1s 64x32/1x1k 64x32/2x2s 64x32/1x4s 64x48/1x1 64x64/1x1
64x64/1x1s 64x64/2x1 64x64/2x1s 64x64/2x2 64x64/2x2s 64x64/2x2k 64x64/1x4 64x64/1x4s 64x64/1x4k
64x64/4x1 64x64/4x1s 64x80/1x1 64x80/2x2 64x80/1x4 64x96/1x1 64x96/2x1 64x96/1x2s 64x96/2x2s
64x96/1x4 64x96/4x1 64x96/4x1s 64x128/1x1 64x128/2x1 64x128/1x2 64x128/1x4 64x128/4x1 64x128/4x1s
64x128/4x1k 64x160/1x4 64x160/4x1 64x160/4x1s 64x192/2x1 64x192/2x2 64x192/4x1 64x192/4x1k
128x48/1x4k 128x64/1x1 128x64/2x1 128x64/1x2 128x64/1x2s 128x64/2x2s 128x64/1x4 128x64/1x4s
128x64/1x4k 128x64/4x1 128x64/4x1k 128x80/1x1 128x80/2x1 128x80/1x4 128x80/1x4s 128x96/1x1
128x96/2x1 128x96/2x1s 128x96/1x2 128x96/2x2s 128x96/1x4s 128x96/4x1 128x112/2x1 128x112/2x2s
128x128/1x1 128x128/1x1s 128x128/2x1 128x128/1x2 128x128/1x2s 128x128/2x2 128x128/2x2s 128x128/2x2k
128x128/1x4 128x128/1x4s 128x128/4x1 128x144/1x2 128x144/2x2s 128x144/2x2k 128x160/1x1 128x160/2x1
128x160/2x2 128x176/1x1 128x176/2x1 128x192/1x1 128x192/2x1 128x192/1x2 128x192/1x2s 128x192/2x2
128x208/2x1 128x208/2x1s 128x224/2x1 128x224/1x2k 128x224/2x2 128x256/1x1 128x256/2x1 128x256/2x1s
128x256/2x1k 192x64/1x1 192x64/1x4 192x64/1x4s 192x64/1x4k 192x80/1x1 192x80/1x4 192x96/1x1
192x96/2x1 192x96/2x1s 192x96/2x2s 192x96/1x4 192x96/4x1 192x112/2x1 192x112/1x2 192x112/2x2s
192x112/1x4 192x112/1x4k 192x128/1x1 192x128/2x1 192x128/1x2 192x144/1x1 192x160/1x1 192x160/2x1
192x160/1x2 192x160/2x2s 192x176/2x1 192x192/1x1 192x192/2x1 192x192/1x2 256x112/1x2 256x128/1x1
256x128/2x1s 256x128/2x1k 256x128/1x2 256x128/1x2k 256x144/2x1 256x144/1x2 256x160/1x2 256x176/1x2
64x16/1x1t 64x16/1x1tk 64x32/1x1t 64x32/4x1tk 64x48/2x2tk 64x96/1x2t 64x96/1x4t 64x96/4x1t
64x160/2x1t 64x160/1x2t 64x160/4x1t 128x16/1x1tk 128x32/4x1tk 128x48/1x4tk 128x80/1x2t 128x96/1x1t
128x96/2x1t 128x96/2x2tk 128x96/1x4t 128x96/4x1t 128x112/2x2t 128x112/1x4t 128x160/1x1t 128x160/2x1t
128x160/1x2t 128x160/2x2t 128x160/2x2tk 128x208/1x1t 128x208/2x1tk 128x224/2x1t 192x32/2x2t
192x32/4x1t 192x48/1x4t 192x80/1x1t 192x96/1x1t 192x112/2x1t 192x112/1x2t 192x144/1x1t 192x144/1x4t
192x160/2x1t 192x160/1x2t 192x160/2x2t 192x176/1x2t 256x160/2x1t 256x160/1x2t 256x176/1x2t
"""
_SPLIT_FILLS = (0.5, 1.0)  # of the GPU

# The choice is made for M rounded up to a step. Every tile's side is a multiple of the fine step,
# and unless it is swapped its height is one of the coarse step.
_FINE_STEP, _COARSE_STEP, _MOST_FINE_M = 16, 64, 1024
_BATCHED_MS = 16
_REMEMBERED_PRODUCTS, _REMEMBERED_MS = 512, 4096
_REMEMBERED_TABLES = 64  # of up to 1 MiB each


def parse_kernel(name: str) -> HopperConfig:
    tile_m, tile_n, cluster_m, cluster_n = map(int, re.findall(r"\d+", name))
    splits = 2 if "s" in name else 1
    return HopperConfig(tile_m, tile_n, cluster_m, cluster_n, "t" in name, splits, "k" in name)


SHORTLIST = dict.fromkeys(map(parse_kernel, _SHORTLIST.split())).keys()  # an ordered set


def choosable(problem: Problem, device: Device) -> list[HopperConfig]:
    return [config for config in SHORTLIST if config.takes(problem)]


def best(problem: Problem, device: Device) -> HopperConfig:
    """Programs vary M the most. So once a product has come with two values of it, the choice is
    made for many at once, which costs NumPy much less for each."""
    known = _choices_by_m(problem._replace(m=0), device)
    step = _FINE_STEP if problem.m <= _MOST_FINE_M else _COARSE_STEP
    m = round_up(problem.m, step)
    if m not in known:
        last = round_up(m, _BATCHED_MS * step)
        ms = range(last, last - _BATCHED_MS * step, -step) if known else [m]
        known.update(zip(ms, _best_for_each(ms, problem, device), strict=True))
        if len(known) > _REMEMBERED_MS:
            _choices_by_m.cache_clear()
    return known[m]


@functools.lru_cache(maxsize=_REMEMBERED_PRODUCTS)
def _choices_by_m(product: Problem, device: Device) -> dict[int, HopperConfig]:
    return {}


def _best_for_each(ms: Sequence[int], problem: Problem, device: Device) -> list[HopperConfig]:
    kernels, table = _rows(problem.kind, device, exhaustive=False, copies=len(ms))
    each_rows_m: Any = np.repeat(np.array(ms, float), len(kernels))
    times, splits = _estimates(table, problem._replace(m=each_rows_m))
    winners = times.reshape(len(ms), -1).argmin(axis=1)
    splits = splits.reshape(len(ms), -1)
    return [_with_splits(kernels[row], splits[at, row]) for at, row in enumerate(winners)]


def estimated_times(problem: Problem, device: Device) -> dict[HopperConfig, float]:
    """Of every legal configuration, in nanoseconds, the quickest first."""
    kernels, table = _rows(problem.kind, device, exhaustive=True)
    times, splits = _estimates(table, problem)
    legal = times.argsort(kind="stable")[: np.isfinite(times).sum()]
    return {_with_splits(kernels[row], splits[row]): times[row] for row in legal}


def ranked(problem: Problem, device: Device) -> list[HopperConfig]:
    """What an untuned call gets, then the others, less those whose tiles dwarf the problem."""
    others = (
        config
        for config in estimated_times(problem, device)
        if config.kernel in SHORTLIST or not _is_oversize(config, problem)
    )
    return list(dict.fromkeys([best(problem, device), *others]))


def _estimates(table: ConfigTable, problem: Problem) -> tuple[Array, Array]:
    """Each row's time, which is infinite if it is not legal, and its splits."""
    work = work_of(table, problem)
    return np.where(work.legal, cost.nanoseconds(table, work), np.inf), work.splits


@functools.lru_cache(maxsize=_REMEMBERED_TABLES)
def _rows(
    kind: Problem, device: Device, exhaustive: bool, copies: int = 1
) -> tuple[list[HopperConfig], ConfigTable]:
    """Each row's kernel, and a table with so many copies of the rows."""
    rows = [
        (config, fill)
        for config in (every_kernel() if exhaustive else SHORTLIST)
        if config.takes(kind)
        for fill in (_SPLIT_FILLS if config.splits > 1 else (0.0,))
    ]
    table = ConfigTable(*(np.tile(column, copies) for column in table_of(rows, kind, device)))
    return [config for config, _ in rows], table


def _with_splits(kernel: HopperConfig, splits: float) -> HopperConfig:
    return dataclasses.replace(kernel, splits=int(splits)) if splits > 1 else kernel


def _is_oversize(config: HopperConfig, problem: Problem) -> bool:
    m, n = (problem.n, problem.m) if config.swapped else (problem.m, problem.n)
    return config.tile_m >= m + 64 or config.tile_n >= n + 16
