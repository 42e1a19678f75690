"""The kernel's NUMA memory calls, which neither Python nor the C library wraps.

This uses `_ctypes`, since importing `ctypes` costs more than all the rest of a warm exec.
"""

import _ctypes
import errno
import os
import sys

# From asm/unistd.h of each 64-bit architecture; arm64 and RISC-V share the generic table.
SYSTEM_CALLS = {
    "x86_64": {"set_mempolicy": 238, "migrate_pages": 256, "move_pages": 279},
    "aarch64": {"set_mempolicy": 237, "migrate_pages": 238, "move_pages": 239},
    "riscv64": {"set_mempolicy": 237, "migrate_pages": 238, "move_pages": 239},
    "ppc64le": {"set_mempolicy": 261, "migrate_pages": 258, "move_pages": 301},
}
MODES = {"default": 0, "preferred": 1, "bind": 2, "interleave": 3, "preferred-many": 5}

_NODE_BITS = 1024  # the most nodes that a kernel can be built for
_MAXNODE = _NODE_BITS + 1  # the kernel reads one bit fewer than it is told


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Long


def set_policy(mode: str, nodes: list[int]) -> None:
    """Set the policy of this thread, which later threads and programs inherit. Raises OSError."""
    _call("set_mempolicy", MODES[mode], _mask([] if mode == "default" else nodes), _MAXNODE)


def move_pages(sources: list[int], targets: list[int]) -> None:
    """Move this process's private pages from the nodes `sources` to `targets`. Raises OSError."""
    _call("migrate_pages", 0, _MAXNODE, _mask(sources), _mask(targets))


def nodes_of_pages(pid: int, addresses: list[int]) -> list[int]:
    """The node of each page of a process, negative where there is none. Raises OSError."""
    from array import array

    pages, nodes = array("L", addresses), array("i", [-1] * len(addresses))
    # With no target nodes, the call moves nothing and only reports.
    _call("move_pages", pid, len(pages), pages.buffer_info()[0], 0, nodes.buffer_info()[0], 0)
    return nodes.tolist()


def _mask(nodes: list[int]) -> bytes:
    # An array of longs, which on these little-endian machines is a plain string of bits.
    return sum(1 << node for node in set(nodes)).to_bytes(_NODE_BITS // 8, "little")


def _call(name: str, *arguments: int | bytes) -> None:
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in SYSTEM_CALLS or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, f"not supported on {sys.platform} {machine}")
    syscall = _Function(_ctypes.dlsym(_ctypes.dlopen(None), "syscall"))  # type: ignore[arg-type]
    values = [SYSTEM_CALLS[machine][name], *arguments]
    if syscall(*(_Long(value) if isinstance(value, int) else value for value in values)) < 0:
        code = _ctypes.get_errno()
        raise OSError(code, os.strerror(code))
