"""The MPI functions that move data, and how recorder.c counts each."""

from collections.abc import Iterator
from typing import NamedTuple


class _Function(NamedTuple):
    parameters: str
    counting: str  # a C statement, in which `call` describes the form that was called


def _amount(count: str, kind: str) -> str:
    """An `Amount`. A parameter with a plural name is an array."""
    counts = "counts" if count.endswith("s") else "count"
    types = "types" if kind.endswith("s") else "type"
    return f"(Amount){{.{counts} = {count}, .{types} = {kind}}}"


def _peer(parameters: str, how: str = "to_rank", members: str = "in_comm(comm)") -> _Function:
    return _Function(parameters, f"{how}(call, {members}, peer, {_amount('count', 'type')})")


def _window(parameters: str, how: str = "to_rank") -> _Function:
    return _peer(parameters, how, "in_window(win)")


def _collective(parameters: str, how: str, count: str = "count", kind: str = "type") -> _Function:
    return _Function(parameters, f"{how}(call, comm, {_amount(count, kind)})")


def _all_to_all(parameters: str, count: str, kind: str) -> _Function:
    """In place, only the arguments for receiving are valid, and they say what is sent."""
    amount = f"buf == abi.in_place ? {_amount(f'r{count}', f'r{kind}')} : {_amount(count, kind)}"
    return _Function(parameters, f"to_all(call, comm, {amount})")


_SEND = _peer("buf count type peer tag comm")
_TO_EACH = "buf count type rbuf rcount rtype comm"
_TO_EACH_V = "buf counts displs type rbuf rcounts rdispls rtype comm"
_TO_EACH_W = "buf counts displs types rbuf rcounts rdispls rtypes comm"
_GATHER_V = "buf count type rbuf rcounts rdispls rtype comm"
_REDUCE = "buf rbuf count type op comm"
_TARGET = "peer disp tcount ttype"

_SENDS = dict.fromkeys(("Send", "Bsend", "Rsend", "Ssend"), _SEND)
# These end in a status, or in a request if they do not block.
_EXCHANGES = {
    "Sendrecv": _peer("buf count type peer tag rbuf rcount rtype source rtag comm result"),
    "Sendrecv_replace": _peer("buf count type peer tag source rtag comm result"),
}
_COLLECTIVES = {
    "Alltoall": _all_to_all(_TO_EACH, "count", "type"),
    "Alltoallv": _all_to_all(_TO_EACH_V, "counts", "type"),
    "Alltoallw": _all_to_all(_TO_EACH_W, "counts", "types"),
    "Neighbor_allgather": _collective(_TO_EACH, "to_neighbours"),
    "Neighbor_allgatherv": _collective(_GATHER_V, "to_neighbours"),
    "Neighbor_alltoall": _collective(_TO_EACH, "to_neighbours"),
    "Neighbor_alltoallv": _collective(_TO_EACH_V, "to_neighbours", "counts"),
    "Neighbor_alltoallw": _collective(_TO_EACH_W, "to_neighbours", "counts", "types"),
    "Gather": _peer("buf count type rbuf rcount rtype peer comm"),
    "Gatherv": _peer("buf count type rbuf rcounts rdispls rtype peer comm"),
    "Scatter": _peer("sbuf scount stype buf count type peer comm", "from_rank"),
    "Scatterv": _peer("sbuf scounts sdispls stype buf count type peer comm", "from_rank"),
    # The MPI routes these through trees or rings of its own choice.
    "Bcast": _collective("buf count type root comm", "to_unknown"),
    "Reduce": _collective("buf rbuf count type op root comm", "to_unknown"),
    "Allgather": _collective(_TO_EACH, "to_unknown", "rcount", "rtype"),
    "Allgatherv": _collective(_GATHER_V, "to_unknown", "rcounts", "rtype"),
    "Reduce_scatter": _collective("buf rbuf counts type op comm", "to_unknown", "counts"),
    **dict.fromkeys(
        ("Allreduce", "Reduce_scatter_block", "Scan", "Exscan"), _collective(_REDUCE, "to_unknown")
    ),
}
_ONE_SIDED = {
    "Put": _window(f"buf count type {_TARGET} win"),
    "Get": _window(f"buf count type {_TARGET} win", "from_rank"),
    "Accumulate": _window(f"buf count type {_TARGET} op win"),
    "Get_accumulate": _window(f"sbuf scount stype buf count type {_TARGET} op win", "from_rank"),
}


def wrappers() -> Iterator[str]:
    """A line of C for each blocking, non-blocking and persistent form, and its large-count twin."""
    forms: list[tuple[str, _Function, str]] = []
    for name, function in (_SENDS | _COLLECTIVES).items():
        info = "info " if name in _COLLECTIVES else ""
        forms += [(name, function, ""), (f"I{name.lower()}", function, "request")]
        forms.append((f"{name}_init", function, f"{info}persistent"))
    for name, function in _EXCHANGES.items():
        forms += [(name, function, ""), (f"I{name.lower()}", function, "")]
    for name, function in _ONE_SIDED.items():
        forms += [(name, function, ""), (f"R{name.lower()}", function, "request")]
    for name, function, more in forms:
        yield _wrapper(name, function, more, large=False)
        yield _wrapper(f"{name}_c", function, more, large=True)
    parts = _peer("buf parts count type peer tag comm")
    whole = parts._replace(counting=f"count *= (int)parts; {parts.counting}")
    yield _wrapper("Psend_init", whole, "info persistent", large=True)


def _wrapper(name: str, function: _Function, more: str, large: bool) -> str:
    names = f"{function.parameters} {more}".split()
    call = f"Call call = {{{int(large)}, {'persistent' if 'persistent' in names else 0}}}"
    parameters = ", ".join(f"word {each}" for each in names)
    counting = f"COUNTING(({{ {call}; {function.counting}; }}))"
    return f"WRAP({name}, ({parameters}), ({', '.join(names)}), , {counting})"
