"""A stand-in for the CUDA driver, so that launches can be packed and relocated without a GPU."""

import ctypes
import functools
import types

from rankpin.kernels.runtime import launch, tensor_map


def _encode(target, data_type, rank, address, extents, strides, box, *options):
    """Like the driver's, this map holds all of its arguments in a layout of its own."""
    fields = b"".join(map(ctypes.string_at, (box, strides, extents), (16, 24, 32)))
    ctypes.memmove(target, (fields + bytes([data_type, options[2]])).ljust(128, b"\0"), 128)
    return _replace_address(target, address)


def _replace_address(target, address):
    ctypes.c_uint64.from_address(target.value + 120).value = address.value
    return int(target.value % 64 or address.value % 16)


class _AnySize(int):
    """The kernel's own size of its parameters, which only a loaded module knows."""

    def __sub__(self, size):
        return 0


@functools.cache
def _load(source, device):
    return launch.Kernel(source, device, None, None, 256, 1, 0, _AnySize(4096), 64)


def install(monkeypatch):
    driver = types.SimpleNamespace(
        cuTensorMapEncodeTiled=_encode, cuTensorMapReplaceAddress=_replace_address
    )
    monkeypatch.setattr(tensor_map, "_driver", lambda: driver)
    monkeypatch.setattr(launch, "_load", _load)
