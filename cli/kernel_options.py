"""What `bench` and `tune` share: choosing cases, and showing progress."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, TypeVar

import typer
from rich.progress import track

from rankpin.cli.output import console, warn
from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.families import FAMILIES, cases_of, family_named
from rankpin.kernels.bench.trial import Groups, Variant
from rankpin.kernels.runtime.errors import NoKernel

_FAMILIES = " or ".join(FAMILIES)

Kernel = Annotated[str | None, typer.Argument(help=f"{_FAMILIES}.", show_default=False)]
Shapes = Annotated[
    list[str] | None,
    typer.Argument(
        help="MxNxK for gemm; BATCHxHEADSxLENGTHxDIM for attention.", show_default=False
    ),
]
MoreShapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="SHAPE", help="The same, as an option.")
]
Suite = Annotated[
    str | None, typer.Option(metavar="KERNEL", help="Take a kernel's whole suite of cases.")
]
DType = Annotated[str, typer.Option(help="bf16 or fp16; for gemm also fp8, tf32 or fp64.")]
Layout = Annotated[
    str | None,
    typer.Option(help="gemm: nt (default), nn, tn, tt. attention: head-major or token-major."),
]
Causal = Annotated[bool, typer.Option("--causal", help="Mask attention causally.")]
Backward = Annotated[bool, typer.Option("--backward", help="Take attention's backward pass.")]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="With --backward: gradients that repeat exactly.")
]
Portable = Annotated[
    bool, typer.Option("--portable", help="Force the kernel that GPUs other than Hopper get.")
]

Item = TypeVar("Item")


def chosen_cases(
    kernel: str | None, shapes: Sequence[str], suite: str | None, variant: Variant
) -> Groups:
    if suite is not None:
        if shapes or variant != Variant() or kernel not in (None, suite):
            raise RankpinError("--suite fixes its own cases; leave out the kernel and its options")
        return family_named(suite).SUITE
    if kernel is None:
        raise RankpinError(f"name a kernel ({_FAMILIES}), or a whole suite with --suite")
    return {"": cases_of(kernel, shapes, variant)}


@contextlib.contextmanager
def skipping_in(suite: str | None) -> Iterator[None]:
    """A suite goes on past a case that this GPU cannot run."""
    try:
        yield
    except NoKernel as refusal:
        if suite is None:
            raise
        warn(f"skipped a case: {refusal}")


def with_progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    screen = console(stderr=True)
    if not screen.is_terminal:  # Rich 13 prints a blank line even for a disabled bar
        return items
    return track(items, description, console=screen, transient=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
