"""From a product to the launches that compute it: copies, the GEMM, and a reduction."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from rankpin.kernels.matmul import hopper, hopper_fp64, portable, repack, split_k
from rankpin.kernels.matmul.problem import Major, Problem, layout_of
from rankpin.kernels.matmul.product import COLUMNS, RESULT_TYPES, Arguments, Product
from rankpin.kernels.runtime.addresses import SCRATCH
from rankpin.kernels.runtime.backend import Chooser
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP32, FP64, TF32
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.rounding import round_up
from rankpin.kernels.runtime.views import View

# Every back end's configuration has `splits`. Above 1, its kernel writes split-K's partial sums.
# Its `choosable` lists the configurations that `best` can give, one for each compiled kernel.
CHOOSER: Chooser[Problem, Any, Product] = Chooser(
    [hopper, hopper_fp64, portable],
    "{problem.dtype.name} GEMM for the {device.name}: bf16, fp16 and fp64 need an NVIDIA GPU "
    "from sm_80 on, and fp8 and tf32 need Hopper",
)

_SCRATCH_ALIGNMENT = 256
# Copies of operands may take this share of the three matrices' memory, plus the fixed amount.
_COPY_SHARE, _COPY_BYTES = 1.1, 1 << 20


def _copy_bytes(operand: View) -> int:
    return 0 if layout_of(operand) else round_up(repack.copy_bytes(operand), _SCRATCH_ALIGNMENT)


def _stored_bytes(view: View) -> int:
    return repack.matrices(view) * math.prod(view.shape[1:]) * view.dtype.size


def _loadable(product: Product) -> Product:
    """With each operand that cannot be loaded as it lies replaced by its copy in scratch."""
    a, b = product.a, product.b
    return product._replace(
        a=a if layout_of(a) else repack.copy_at(a, SCRATCH),
        b=b if layout_of(b) else repack.copy_at(b, SCRATCH + _copy_bytes(a)),
    )


def problem_of(product: Product) -> Problem:
    problem = Problem.of(_loadable(product))
    assert problem, "a copy can always be loaded"
    return problem


def sources_of(problem: Problem, config: Any, device: Device, portable: bool) -> list[Source]:
    sources = [*CHOOSER.backend(problem, device, portable).sources(config, problem, device)]
    if config.splits > 1:
        sources.append(split_k.source(problem.accumulator, problem.result))
    return sources


def choosable_sources(
    problem: Problem, device: Device, portable: bool, every_epilogue: bool
) -> Iterator[Source]:
    """All that an untuned call with these operands' types and layouts can get, at any size."""
    results = RESULT_TYPES[FP32 if problem.dtype is TF32 else problem.dtype]
    copied = problem.a._replace(major=Major.K)
    variations = itertools.product(
        (1, 1 << 14),  # a back end may serve only large products
        results if every_epilogue else results[:1],
        {problem.a, copied},
        {problem.b, copied},
        (True, False),  # whether the result is aligned
        {False, every_epilogue},  # whether there is a beta
    )
    for side, *kind in variations:
        varied = Problem._make((1, side, side, side, problem.dtype, *kind))
        backend: Any = CHOOSER.backend(varied, device, portable)
        for config in backend.choosable(varied, device):
            yield from sources_of(varied, config, device, portable)
    for result in results:
        yield split_k.source(problem.accumulator, result)
    for first, second in itertools.product(Major, Major):
        yield repack.source(problem.dtype.size, first, second)


def parts_of(product: Product) -> Iterator[Product]:
    """The product whole, or in parts if padding very short rows would take too much memory."""
    own_bytes = sum(map(_stored_bytes, product[:3]))
    pending = [product]
    while pending:
        part = pending.pop()
        if _copy_bytes(part.a) + _copy_bytes(part.b) <= _COPY_SHARE * own_bytes + _COPY_BYTES:
            yield part
            continue
        extent = max(part.out.shape)
        axis = part.out.shape.index(extent)
        pending += [part.part(axis, 0, extent // 2), part.part(axis, extent // 2, extent)]


def prepare(
    arguments: Arguments, device: Device, portable: bool = False, config: Any = None
) -> LaunchPlan:
    """Check a call and pack its launches, with the chosen configuration unless one is given."""
    check = arguments.check(device)
    product = arguments.product()
    if 0 in product.out.shape:
        return LaunchPlan([])
    if product.a.shape[COLUMNS] == 0 or product.alpha == 0:
        # out = beta * out, as a reduction of no partial sums.
        accumulator = FP64 if product.out.dtype is FP64 else FP32
        nothing = split_k.partials_at(product.out, accumulator, 0, 0)
        return LaunchPlan([split_k.launch(product, nothing, device)], check=check)
    if problem := Problem.of(product):
        launches, scratch_bytes = _multiply(product, problem, device, portable, config, SCRATCH)
        # No graph even for split-K, which would lose 3 µs of prefetching under the kernel before.
        return LaunchPlan(launches, scratch_bytes, check)

    launches, scratch_bytes = [], 0
    for part in parts_of(product):
        loaded, copy_bytes = _loadable(part), _copy_bytes(part.a) + _copy_bytes(part.b)
        operands = (part.a, loaded.a), (part.b, loaded.b)
        if copies := [(original, copy) for original, copy in operands if copy is not original]:
            launches.append(repack.launch(copies, device))
        problem, partials = problem_of(part), SCRATCH + copy_bytes
        more, partial_bytes = _multiply(loaded, problem, device, portable, config, partials)
        launches += more
        scratch_bytes = max(scratch_bytes, copy_bytes + partial_bytes)
    return LaunchPlan(launches, scratch_bytes, check, as_graph=True)


def _multiply(
    product: Product, problem: Problem, device: Device, portable: bool, config: Any, scratch: int
) -> tuple[list[KernelLaunch], int]:
    """The launches, and the bytes of split-K's or stream-K's partial sums at `scratch`."""
    backend = CHOOSER.backend(problem, device, portable)
    config = config or CHOOSER.choose(problem, device, portable)
    if config.splits == 1:
        launches = backend.launches(config, problem, product, device, scratch)
        return [*launches], backend.scratch_bytes(config, problem, device)
    partials = split_k.partials_at(product.out, problem.accumulator, config.splits, scratch)
    launches = backend.launches(config, problem, Product(product.a, product.b, partials), device, 0)
    reduction = split_k.launch(product, partials, device)
    return [*launches, reduction], split_k.partial_bytes(problem, config.splits)
