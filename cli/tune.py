"""`rankpin tune`."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from rankpin.cli import kernel_options as options
from rankpin.cli.output import JsonFlag, print_json, print_table
from rankpin.common import formats
from rankpin.kernels.bench.trial import Case, Variant
from rankpin.kernels.runtime.winners import save_winner
from rankpin.kernels.tuning.search import DEFAULT_CANDIDATES, Search, search

_SHOWN = 8


def command(
    kernel: options.Kernel = None,
    shapes: options.Shapes = None,
    more_shapes: options.MoreShapes = None,
    suite: options.Suite = None,
    dtype: options.DType = Variant.dtype,
    layout: options.Layout = None,
    causal: options.Causal = False,
    backward: options.Backward = False,
    deterministic: options.Deterministic = False,
    portable: options.Portable = False,
    top: Annotated[
        int, typer.Option(min=1, help="How many of the cost model's best configurations to try.")
    ] = DEFAULT_CANDIDATES,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Try every legal configuration.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find a kernel's quickest configuration on this GPU, and store it for later calls.

    Example: rankpin tune gemm 512x4224x6656
    """
    variant = Variant(dtype, layout, causal, portable, backward, deterministic)
    groups = options.chosen_cases(kernel, (shapes or []) + (more_shapes or []), suite, variant)
    results = []
    for case in (case for group in groups.values() for case in group):
        progress = functools.partial(options.with_progress, description=case.label)
        with options.skipping_in(suite):
            found = search(case, None if exhaustive else top, progress)
            assert found.winner.seconds is not None
            path = save_winner(found.key, found.winner.configuration, found.winner.seconds)
            results.append(_entry(case, found, path))
            if not as_json:
                _show(case, found, path)
    if as_json:
        print_json({"format": formats.OUTPUT.version, "results": results})


def _entry(case: Case, found: Search, path: Path) -> dict[str, Any]:
    return {
        "label": case.label,
        "gpu": found.key.gpu,
        "legal": found.legal,
        "candidates": [dataclasses.asdict(candidate) for candidate in found.candidates],
        "stored": str(path),
    }


def _show(case: Case, found: Search, path: Path) -> None:
    print(f"{case.label}: tried {len(found.candidates)} of {found.legal} on {found.key.gpu}")
    rows = [
        (each.configuration, each.rank, options.duration(each.seconds), f"{rate:.1f}")
        for each in found.candidates[:_SHOWN]
        if each.seconds and (rate := case.flops / each.seconds / 1e12)
    ]
    numbers = ("Model's rank", "Time", "TFLOP/s")
    print_table(("Configuration", *numbers), rows, right=numbers)
    for each in found.candidates:
        if each.dropped:
            print(f"Dropped {each.configuration}: {each.dropped}")
    print(f"The first is stored in {path}\n")
