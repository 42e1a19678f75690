"""`rankpin bench`."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from rankpin.cli import kernel_options as options
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import number
from rankpin.kernels.bench.bench import Result, bench
from rankpin.kernels.bench.summary import document
from rankpin.kernels.bench.timing import BURST, SUSTAINED, Regime
from rankpin.kernels.bench.trial import Groups, Variant
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.errors import WrongResult

_NUMBERS: tuple[str, ...] = (
    "Time",
    "TFLOP/s",
    "Peer",
    "Ratio",
    "Quartiles",
    "Roofline",
    "MHz",
    "W",
)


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
    sustained: Annotated[
        bool, typer.Option("--sustained", help="Time spans of a second, and count their joules.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the JSON here. A suite is always saved."),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Record what each SM does, as a Perfetto trace and a picture. Without a GPU, "
            "replay the tile schedule.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a kernel's result, then time it beside cuBLAS or cuDNN.

    Example: rankpin bench gemm 4096x4096x4096 --dtype fp8
    """
    variant = Variant(dtype, layout, causal, portable, backward, deterministic)
    groups = options.chosen_cases(kernel, (shapes or []) + (more_shapes or []), suite, variant)
    if suite and not out:
        out = Path(f"bench-{suite}-{time.strftime('%Y%m%d-%H%M%S')}.json")
    for flag, path in ("--out", out), ("--trace", trace):
        if path and (
            path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)
        ):
            raise RankpinError(f"cannot write {path}; name a file in a writable folder with {flag}")
    if trace:
        if suite or sustained or out or len(shapes or []) + len(more_shapes or []) > 1:
            raise RankpinError(
                "--trace takes one shape, and none of --suite, --sustained and --out"
            )
        from rankpin.cli import trace as tracing  # here, since Matplotlib is slow to import

        with _exiting_if_wrong():
            tracing.trace(groups[""][0], trace, as_json)
        return

    device = current_device()
    results = _measure(groups, SUSTAINED if sustained else BURST, suite)
    summary = document(results, device, "sustained" if sustained else "burst")
    if as_json:
        print_json(summary)
    else:
        show(summary)
    if out:
        write_atomically(out, json.dumps(summary, indent=2) + "\n")
        warn(f"saved {out}")


def _measure(groups: Groups, regime: Regime, suite: str | None) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in groups}
    cases = [(name, case) for name, group in groups.items() for case in group]
    for name, case in options.with_progress(cases, "Timing"):
        with _exiting_if_wrong(), options.skipping_in(suite):
            results[name].append(bench(case, regime))
    return results


@contextlib.contextmanager
def _exiting_if_wrong() -> Iterator[None]:
    try:
        yield
    except WrongResult as error:
        warn(str(error))
        raise typer.Exit(1) from None


def show(summary: dict[str, Any]) -> None:
    entries = summary["results"]
    print(f"{summary['gpu']}, {summary['regime']} timing")
    numbers, rows = _NUMBERS, [_row(entry) for entry in entries]
    if any(entry["ours"]["joules"] for entry in entries):
        numbers = (*_NUMBERS, "J", "Peer's J")
        rows = [(*row, *_joules(entry)) for row, entry in zip(rows, entries, strict=True)]
    print_table(("Case", *numbers), rows, right=numbers)
    print()
    for line in dict.fromkeys(map(_contenders, entries)):
        print(line)
    for name, group in summary["groups"].items():
        print(f"{name}: geometric mean {group['geometric_mean']:.3f}, lowest {group['lowest']:.3f}")


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    ours, peer, ratio, gpu = (entry[key] for key in ("ours", "peer", "ratio", "telemetry"))
    return (
        entry["label"],
        options.duration(ours["seconds"]),
        _rate(ours),
        _rate(peer) if peer else "-",
        f"{ratio['median']:.3f}" if ratio else "-",
        f"{ratio['low']:.2f}-{ratio['high']:.2f}" if ratio else "-",
        f"{entry['roofline_share']:.0%}",
        f"{gpu['sm_clock_mhz']:.0f}" if gpu else "-",
        f"{gpu['power_watts']:.0f}" if gpu else "-",
    )


def _joules(entry: dict[str, Any]) -> list[str]:
    timings = entry["ours"], entry["peer"]
    return [number(each["joules"]) if each and each["joules"] else "-" for each in timings]


def _rate(timing: dict[str, Any]) -> str:
    return f"{timing['tflops']:.{0 if timing['tflops'] >= 100 else 1}f}"


def _contenders(entry: dict[str, Any]) -> str:
    name, peer = entry["ours"]["implementation"], entry["peer"]
    if peer:
        return f"Ratio: the speed of {name} over that of {peer['implementation']}."
    return f"No ratio: {name} had no peer here (attention's peers come with PyTorch)."
