"""Symbolic addresses, which let a call's launches be packed before its arrays are known.

A plan is built as if each array lay at the start of a slot of its own, far above any real address.
As a linker does, it notes where those addresses went, and relocates them when it runs.
"""

import ctypes
from collections.abc import Sequence

LINE_BYTES = 128  # a plan may depend on where an array starts within a cache line, and no more
_SLOT_SHIFT = 57


class Address(ctypes.c_uint64):
    """The type of every pointer in a kernel's parameters, by which relocation finds them."""


# Slot 0 holds real addresses, which stay as they are.
SCRATCH = 1 << _SLOT_SHIFT


def placeholder(position: int) -> int:
    """For the array whose real address `LaunchPlan.run` will be given at `position`."""
    return (2 + position) << _SLOT_SHIFT


def position_of(address: int) -> int:
    """The reverse of `placeholder`. It is negative for a real address."""
    return split(address)[0] - 2


def split(address: int) -> tuple[int, int]:
    """Into a slot and an offset, which a negative stride can make negative."""
    slot = (address + (1 << _SLOT_SHIFT - 1)) >> _SLOT_SHIFT
    return slot, address - (slot << _SLOT_SHIFT)


def slot_bases(scratch: int, addresses: Sequence[int]) -> list[int]:
    """By slot, what to add to an offset."""
    return [0, scratch, *[address & -LINE_BYTES for address in addresses]]
