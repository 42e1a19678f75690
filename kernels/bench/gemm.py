"""A GEMM as something to check, time and tune."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError, unknown
from rankpin.kernels.bench import cublas, reference
from rankpin.kernels.bench.shapes import gemm_sizes
from rankpin.kernels.bench.trial import Contender, Groups, Variant, buffer_sets
from rankpin.kernels.matmul.call import CHOOSER, choosable_sources, prepare, problem_of, sources_of
from rankpin.kernels.matmul.product import RESULT_TYPES, Arguments, Product
from rankpin.kernels.matmul.replay import replay
from rankpin.kernels.runtime.addresses import placeholder
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DTYPES, FP8, FP32, TF32, DType
from rankpin.kernels.runtime.errors import DeviceFault, NoKernel
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.replay import ScheduleReplay
from rankpin.kernels.runtime.views import View, inspect, view_of
from rankpin.kernels.runtime.winners import TuningKey

TYPES = ("bf16", "fp16", "fp8", "tf32", "fp64")
# For A, then B: `n` is row-major, and `t` a transposed view. With `nt`, B is stored N × K.
LAYOUTS = ("nt", "nn", "tn", "tt")

_FIRST_WITH_FP8 = 89
_CHECKED_ELEMENTS = 1 << 26  # of a result; a larger one is checked on rows spread through it


@dataclass(frozen=True)
class GemmCase:
    m: int
    n: int
    k: int
    dtype: str = "bf16"
    layout: str = "nt"
    batch: int = 1
    portable: bool = False

    def __post_init__(self) -> None:
        for what, given, valid in (("type", self.dtype, TYPES), ("layout", self.layout, LAYOUTS)):
            if given not in valid:
                raise RankpinError(unknown(f"GEMM {what}", given, valid))
        if min(self.m, self.n, self.k, self.batch) < 1:
            raise RankpinError(f"there is nothing to time in {self.label}; sizes start at 1")

    @property
    def label(self) -> str:
        batch = "" if self.batch == 1 else f"{self.batch}x"
        words = [f"{batch}{self.m}x{self.n}x{self.k}", self.dtype]
        if self.layout != LAYOUTS[0]:
            words.append(self.layout)
        if self.portable:
            words.append("portable")
        return " ".join(words)

    @property
    def operand_type(self) -> DType:
        return FP32 if self.dtype == TF32.name else DTYPES[self.dtype]

    @property
    def result_type(self) -> DType:
        return RESULT_TYPES[self.operand_type][0]

    @property
    def flops(self) -> float:
        return 2.0 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> float:
        operands = (self.m + self.n) * self.k * self.operand_type.size
        return float(self.batch * (operands + self.m * self.n * self.result_type.size))

    def prepare(self) -> "GemmTrial":
        return GemmTrial(self)

    def on_paper(self) -> Arguments:
        """Dense arrays at symbolic addresses."""

        def view(position: int, dtype: DType, rows: int, columns: int, letter: str) -> View:
            steps = (1, rows) if letter == "t" else (columns, 1)
            strides = tuple(dtype.size * step for step in (rows * columns, *steps))
            return View(placeholder(position), dtype, (self.batch, rows, columns), strides, 0)

        return Arguments(
            view(0, self.operand_type, self.m, self.k, self.layout[0]),
            view(1, self.operand_type, self.k, self.n, self.layout[1]),
            view(2, self.result_type, self.m, self.n, "n"),
        )

    def replay(self, device: Device) -> ScheduleReplay:
        problem = problem_of(self.on_paper().product())
        return replay(CHOOSER.choose(problem, device, self.portable), problem, device)


class GemmTrial:
    def __init__(self, case: GemmCase) -> None:
        self._case, self._device = case, current_device()
        if case.operand_type is FP8 and self._device.capability < _FIRST_WITH_FP8:
            raise NoKernel(f"the {self._device.name} has no fp8: it needs sm_89 or later")
        generator = cupy.random.default_rng(0)
        self._arrays = [self._draw(generator) for _ in range(buffer_sets(case.bytes, self._device))]
        self._products = [self._product(*arrays) for arrays in self._arrays]
        self.problem = problem_of(self._products[0])

    def _draw(self, generator: Any) -> tuple[Any, Any, Any]:
        case = self._case

        def operand(rows: int, columns: int, letter: str) -> Any:
            stored = (columns, rows) if letter == "t" else (rows, columns)
            array = reference.normal(generator, (case.batch, *stored), case.operand_type)
            return array.swapaxes(1, 2) if letter == "t" else array

        out = cupy.empty((case.batch, case.m, case.n), numpy_type(case.result_type))
        return operand(case.m, case.k, case.layout[0]), operand(case.k, case.n, case.layout[1]), out

    def _product(self, a: Any, b: Any, out: Any) -> Product:
        views = view_of(a, "a", 0), view_of(b, "b", 0), view_of(out, "out", 0)
        return Arguments(*views).product()

    @property
    def tuning_key(self) -> TuningKey:
        return CHOOSER.tuning_key(self.problem, self._device, self._case.portable)

    def configurations(self) -> Sequence[Any]:
        return CHOOSER.ranked(self.problem, self._device, self._case.portable)

    def sources(self, configuration: Any) -> Sequence[Source]:
        return sources_of(self.problem, configuration, self._device, self._case.portable)

    def ours(self, configuration: Any = None) -> Contender:
        a, b, out = (inspect(array, "array", 0)[1] for array in self._arrays[0])
        views = View.of(a, "a", 0), View.of(b, "b", 1), View.of(out, "out", 2)
        plan = prepare(Arguments(*views), self._device, self._case.portable, configuration)

        def run(*addresses: int) -> None:
            plan.run(cupy.cuda.get_current_stream().ptr, addresses)

        sets = ([array.data.ptr for array in arrays] for arrays in self._arrays)
        return Contender("rankpin", [functools.partial(run, *addresses) for addresses in sets])

    def peer(self) -> Contender | None:
        if not self._device.capability:
            calls = [functools.partial(cupy.matmul, a, b, out=out) for a, b, out in self._arrays]
            return Contender("CuPy matmul", calls, capturable=False)
        try:
            matmul = cublas.Matmul(self._products[0])
        except DeviceFault:  # fp8 in most layouts, or a type that this GPU lacks
            return None
        name = "cuBLASLt" if self._case.operand_type is FP8 else "cuBLAS"
        return Contender(name, [functools.partial(matmul, each) for each in self._products])

    @functools.cached_property
    def _expected(self) -> tuple[slice, Any]:
        a, b, out = self._arrays[0]
        # An odd step meets every row position of a tile.
        rows = slice(None, None, math.ceil(out.size / _CHECKED_ELEMENTS) | 1)
        return rows, reference.as_float64(a[:, rows]) @ reference.as_float64(b)

    def check(self, contender: Contender) -> float:
        out = self._arrays[0][2]
        rows, expected = self._expected
        cupy.cuda.Device().synchronize()
        out.view("uint8").fill(0xFF)  # NaN in every type
        contender.calls[0]()
        error = reference.relative_error(out[:, rows], expected)
        limit = reference.TOLERANCES[self._case.operand_type]
        return reference.require_close(error, limit, out, contender.name, self._case.label)


def case_of(shape: str, variant: Variant) -> GemmCase:
    if variant.causal or variant.backward or variant.deterministic:
        raise RankpinError("--causal, --backward and --deterministic are for attention")
    batch, m, n, k = gemm_sizes(shape)
    layout = (variant.layout or GemmCase.layout).lower()
    return GemmCase(m, n, k, variant.dtype.lower(), layout, batch, variant.portable)


def choosable(variant: Variant, device: Device) -> Iterator[Source]:
    for layout in [variant.layout] if variant.layout else LAYOUTS:
        case = GemmCase(1, 1, 1, variant.dtype.lower(), layout.lower())
        # Sizes on which no operand is copied, unless the kernel cannot take its layout at all.
        large = dataclasses.replace(case, m=1024, n=1024, k=1024)
        problem = problem_of(large.on_paper().product())
        yield from choosable_sources(problem, device, variant.portable, variant.every_epilogue)


USUAL_SHAPES: Sequence[str] = ("4096", "8192")
_SIDES = (4096, 8192)
SUITE: Groups = {
    "regular": (
        *(GemmCase(side, side, side) for side in (1024, 2048, *_SIDES, 16384)),
        GemmCase(4096, 14336, 4096),
        GemmCase(4096, 4096, 14336),
        GemmCase(8192, 6144, 4096),
        GemmCase(16, 8192, 8192),
        GemmCase(128, 8192, 8192),
        GemmCase(256, 256, 65536),
        GemmCase(5000, 3000, 7000),
    ),
    "odd": (GemmCase(4095, 4097, 4099),),
    "other types": tuple(
        GemmCase(side, side, side, dtype)
        for dtype in ("fp16", "fp8", "tf32", "fp64")
        for side in _SIDES
    ),
    "portable": (GemmCase(8192, 8192, 8192, portable=True),),
}
