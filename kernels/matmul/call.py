"""From a product to the launches that compute it: copies, the GEMM, and a reduction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rankpin.kernels.dtypes import FP32, FP64
from rankpin.kernels.matmul import hopper_launch, portable, repack, split_k
from rankpin.kernels.matmul.choose import Config, choose
from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.problem import Problem, layout_of
from rankpin.kernels.matmul.product import COLUMNS, Product
from rankpin.kernels.rounding import round_up
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch
from rankpin.kernels.runtime.routine import Routine
from rankpin.kernels.runtime.views import View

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


def sources_of(problem: Problem, config: Config, device: Device) -> list[Source]:
    gemm = config.source(config.seen(problem), device)
    reduce = split_k.source(problem.accumulator, problem.result)
    return [gemm, reduce] if config.splits > 1 else [gemm]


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
    config: Config
    device: Device

    @property
    def copy_bytes(self) -> int:
        return _copy_bytes(self.product.a) + _copy_bytes(self.product.b)

    @property
    def scratch_bytes(self) -> int:
        if self.config.splits > 1:
            return self.copy_bytes + split_k.partial_bytes(self.problem, self.config.splits)
        if isinstance(self.config, HopperConfig):
            return self.copy_bytes + hopper_launch.scratch_bytes(self.config, self.device)
        return self.copy_bytes

    def launches(self, base: int) -> Iterator[Launch]:
        product = _loadable(self.product, base)
        operands = (self.product.a, product.a), (self.product.b, product.b)
        if copied := [
            (original, loaded) for original, loaded in operands if loaded is not original
        ]:
            yield repack.launch(copied, self.device)
        sums, splits = base + self.copy_bytes, self.config.splits
        if splits == 1:
            yield self._gemm(product, sums)
        else:
            partials = split_k.partials_at(product.out, self.problem.accumulator, splits, sums)
            yield self._gemm(Product(product.a, product.b, partials), 0)
            yield split_k.launch(product, partials, self.device)

    def _gemm(self, product: Product, sums: int) -> Launch:
        config, problem = self.config, self.config.seen(self.problem)
        if isinstance(config, HopperConfig):
            return hopper_launch.launch(config, product, problem, self.device, sums)
        return portable.launch(config, product, problem, self.device)


@dataclass(frozen=True)
class _Scaling:
    """out = beta * out, as a reduction of no partial sums."""

    product: Product
    device: Device
    copy_bytes = scratch_bytes = 0

    def launches(self, base: int) -> Iterator[Launch]:
        out = self.product.out
        nothing = split_k.partials_at(out, FP64 if out.dtype is FP64 else FP32, 0, base)
        yield split_k.launch(self.product, nothing, self.device)


def prepare(
    product: Product,
    device: Device,
    stream: int,
    *,
    force_portable: bool = False,
    config: Config | None = None,
) -> Routine:
    steps: list[_Multiplication | _Scaling] = []
    if 0 in product.out.shape:
        pass
    elif product.a.shape[COLUMNS] == 0 or product.alpha == 0:
        steps.append(_Scaling(product, device))
    else:
        for part in parts_of(product):
            problem = problem_of(part)
            chosen = config or choose(problem, device, force_portable)
            steps.append(_Multiplication(part, problem, chosen, device))
    return Routine(
        lambda base: (launch for step in steps for launch in step.launches(base)),
        max((step.scratch_bytes for step in steps), default=0),
        stream,
        # Not for split-K alone, which would lose 3 µs of prefetching under the kernel before it.
        as_graph=any(step.copy_bytes for step in steps),
    )
