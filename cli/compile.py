"""`rankpin compile`."""

import functools
import multiprocessing
import os
import shlex
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli import kernel_options as options
from rankpin.cli.output import JsonFlag, print_json
from rankpin.common import formats
from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import cache_directory
from rankpin.common.formatting import counted
from rankpin.kernels.bench.families import FAMILIES, family_named
from rankpin.kernels.bench.trial import Variant
from rankpin.kernels.runtime.compiler import SITE_CACHE, compile_into, compiler_version
from rankpin.kernels.runtime.device import ON_PAPER, Device, current_device, has_gpu


def command(
    kernel: options.Kernel = None,
    dtype: options.DType = Variant.dtype,
    layout: Annotated[
        str | None, typer.Option(help="Only this layout of a GEMM: nt, nn, tn or tt.")
    ] = None,
    every_epilogue: Annotated[
        bool, typer.Option("--every-epilogue", help="Also GEMMs with beta, or another type of out.")
    ] = False,
    portable: options.Portable = False,
    arch: Annotated[
        str | None, typer.Option(help=f"{', '.join(ON_PAPER)}. By default, this machine's GPU.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help=f"A folder to share through {SITE_CACHE}, not your cache."
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Processes. By default, one a core.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the kernels.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compile ahead, without a GPU, every kernel that an untuned call can get.

    Example: rankpin compile gemm --arch sm_90 --out /opt/rankpin/kernels
    """
    families = [family_named(kernel)] if kernel else FAMILIES.values()
    device = _target(arch)
    variant = Variant(dtype.lower(), layout, portable=portable, every_epilogue=every_epilogue)
    sources = [*dict.fromkeys(each for f in families for each in f.choosable(variant, device))]
    if not sources:
        raise RankpinError(f"{kernel} has no kernel for the type {dtype!r}")
    compiler, start = f"NVRTC {compiler_version()}", time.monotonic()
    folder, compiled = None, 0
    if not dry_run:
        folder = _folder(out)
        compile_one = functools.partial(compile_into, folder, device.architecture)
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        pool = ProcessPoolExecutor(jobs or len(os.sched_getaffinity(0)), context)
        try:
            futures = [pool.submit(compile_one, source) for source in sources]
            compiled = sum(each.result() for each in options.with_progress(futures, "Compiling"))
        finally:
            pool.shutdown(cancel_futures=True)
    seconds = time.monotonic() - start

    if as_json:
        summary: dict[str, object] = {"architecture": device.architecture, "compiler": compiler}
        summary |= {"kernels": len(sources), "compiled": compiled, "seconds": seconds}
        print_json(formats.OUTPUT.stamp(summary | {"folder": folder and str(folder)}))
        return
    print(f"{counted(len(sources), 'kernel')} for {device.architecture}, with {compiler}")
    if folder:
        print(f"Compiled {compiled:,} in {seconds:.0f} s into {folder}, which had the rest")
    if folder and out:
        print(f"To use them: export {SITE_CACHE}={shlex.quote(str(out.resolve()))}")


def _target(arch: str | None) -> Device:
    if arch is None:
        if not has_gpu():
            raise RankpinError(f"there is no GPU here; name one with --arch: {', '.join(ON_PAPER)}")
        return current_device()
    name = "sm_" + arch.lower().removeprefix("sm").strip("_a").replace(".", "")
    if name not in ON_PAPER:
        raise RankpinError(unknown("architecture", arch, ON_PAPER))
    return ON_PAPER[name]


def _folder(out: Path | None) -> Path:
    if (folder := out / "cubins" if out else cache_directory("cubins")) is None:
        raise RankpinError("there is nowhere to store the kernels; name a folder with --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RankpinError(f"cannot create {folder}: {error.strerror}") from error
    return folder
