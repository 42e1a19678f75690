"""From a product to the launches that compute it: copies, the GEMM, and a reduction."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.matmul import hopper, portable, repack, split_k
from rankpin.kernels.matmul.problem import Problem, layout_of
from rankpin.kernels.matmul.product import COLUMNS, Product
from rankpin.kernels.runtime.backend import Backend, Chooser
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP32, FP64
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.rounding import round_up
from rankpin.kernels.runtime.views import View

# Every back end's configuration has `splits`. Above 1, its kernel writes split-K's partial sums.
CHOOSER: Chooser[Problem, Any, Product] = Chooser(
    [hopper, portable],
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


def _loadable(product: Product, base: int) -> Product:
    """With each operand that cannot be loaded as it lies replaced by its copy in scratch."""
    a, b = product.a, product.b
    return product._replace(
        a=a if layout_of(a) else repack.copy_at(a, base),
        b=b if layout_of(b) else repack.copy_at(b, base + _copy_bytes(a)),
    )


def problem_of(product: Product) -> Problem:
    return Problem.of(_loadable(product, 0))


def sources_of(problem: Problem, config: Any, device: Device, portable: bool) -> list[Source]:
    sources = [*CHOOSER.backend(problem, device, portable).sources(config, problem, device)]
    if config.splits > 1:
        sources.append(split_k.source(problem.accumulator, problem.result))
    return sources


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


@dataclass(frozen=True)
class _Multiplication:
    """Scratch holds the operands' copies, then the partial sums of split-K or stream-K."""

    product: Product
    problem: Problem
    backend: Backend[Problem, Any, Product]
    config: Any
    device: Device

    @property
    def copy_bytes(self) -> int:
        return _copy_bytes(self.product.a) + _copy_bytes(self.product.b)

    @property
    def scratch_bytes(self) -> int:
        if self.config.splits > 1:
            return self.copy_bytes + split_k.partial_bytes(self.problem, self.config.splits)
        return self.copy_bytes + self.backend.scratch_bytes(self.config, self.problem, self.device)

    def launches(self, base: int) -> Iterator[KernelLaunch]:
        product = _loadable(self.product, base)
        operands = (self.product.a, product.a), (self.product.b, product.b)
        if copied := [
            (original, loaded) for original, loaded in operands if loaded is not original
        ]:
            yield repack.launch(copied, self.device)
        sums, splits = base + self.copy_bytes, self.config.splits
        if splits == 1:
            yield from self._gemm(product, sums)
        else:
            partials = split_k.partials_at(product.out, self.problem.accumulator, splits, sums)
            yield from self._gemm(Product(product.a, product.b, partials), 0)
            yield split_k.launch(product, partials, self.device)

    def _gemm(self, product: Product, sums: int) -> Iterable[KernelLaunch]:
        return self.backend.launches(self.config, self.problem, product, self.device, sums)


@dataclass(frozen=True)
class _Scaling:
    """out = beta * out, as a reduction of no partial sums."""

    product: Product
    device: Device
    copy_bytes = scratch_bytes = 0

    def launches(self, base: int) -> Iterator[KernelLaunch]:
        out = self.product.out
        nothing = split_k.partials_at(out, FP64 if out.dtype is FP64 else FP32, 0, base)
        yield split_k.launch(self.product, nothing, self.device)


def prepare(
    product: Product,
    device: Device,
    stream: int,
    *,
    force_portable: bool = False,
    config: Any = None,
) -> LaunchPlan:
    steps: list[_Multiplication | _Scaling] = []
    if 0 in product.out.shape:
        pass
    elif product.a.shape[COLUMNS] == 0 or product.alpha == 0:
        steps.append(_Scaling(product, device))
    else:
        for part in parts_of(product):
            problem = problem_of(part)
            backend = CHOOSER.backend(problem, device, force_portable)
            chosen = config or CHOOSER.choose(problem, device, force_portable)
            steps.append(_Multiplication(part, problem, backend, chosen, device))
    return LaunchPlan(
        lambda base: (launch for step in steps for launch in step.launches(base)),
        max((step.scratch_bytes for step in steps), default=0),
        stream,
        # Not for split-K alone, which would lose 3 µs of prefetching under the kernel before it.
        as_graph=any(step.copy_bytes for step in steps),
    )
