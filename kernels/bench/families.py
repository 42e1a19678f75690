"""The kernel families that `bench` and `tune` know."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from rankpin.common.errors import RankpinError, unknown
from rankpin.kernels.bench import attention, gemm
from rankpin.kernels.bench.trial import Case, Groups, Variant
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device


class Family(Protocol):
    """A module that makes one family's cases."""

    SUITE: Groups
    USUAL_SHAPES: Sequence[str]

    def case_of(self, shape: str, variant: Variant) -> Case: ...

    def choosable(self, variant: Variant, device: Device) -> Iterable[Source]:
        """Every kernel that an untuned call can get. Without a layout, in every layout."""


FAMILIES: dict[str, Family] = {"gemm": gemm, "attention": attention}


def family_named(name: str) -> Family:
    if name.lower() not in FAMILIES:
        raise RankpinError(unknown("kernel", name, FAMILIES))
    return FAMILIES[name.lower()]


def cases_of(kernel: str, shapes: Sequence[str], variant: Variant) -> list[Case]:
    """Without shapes, the kernel's usual ones."""
    family = family_named(kernel)
    return [family.case_of(shape, variant) for shape in shapes or family.USUAL_SHAPES]
