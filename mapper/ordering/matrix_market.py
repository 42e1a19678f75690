"""Reading a square matrix of bytes from a Matrix Market file."""

import io
import re
import warnings
from pathlib import Path

import numpy as np

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.mapper.ordering.graph import MAX_PAIRS, MAX_RANKS, Floats, Graph

MAX_BYTES = 256 << 20

_HEADER = re.compile(
    r"\s*+%%?MatrixMarket[ \t]+matrix[ \t]+(?P<layout>\w+)[ \t]+(?P<field>\w+)[ \t]+"
    r"(?P<symmetry>[\w-]+)(?:\s*+%.*+)*+\s*+(?P<sizes>.*)",
    re.IGNORECASE,
)
_SUPPORTED = {
    "layout": ("coordinate", "array"),
    "field": ("integer", "real", "double", "pattern"),
    "symmetry": ("general", "symmetric"),
}


def read_traffic(path: Path) -> Graph:
    """Row i, column j holds the bytes that rank i - 1 sent to rank j - 1."""
    text = read_text(path, MAX_BYTES).replace("\xa0", " ")  # as copied from a web page
    try:
        return _graph(text)
    except RankpinError as error:
        raise RankpinError(f"{path}: {error}") from None


def _graph(text: str) -> Graph:
    header = _HEADER.match(text)
    if not header:
        raise RankpinError(
            "not a Matrix Market file, which starts with `%%MatrixMarket matrix coordinate integer"
            " general`; make one with rankpin run --record-traffic"
        )
    kind = {name: header[name].lower() for name in _SUPPORTED}
    for name, choices in _SUPPORTED.items():
        if kind[name] not in choices:
            raise RankpinError(
                f"its {name} is {kind[name][:20]}; traffic is {' or '.join(choices)}"
            )
    dense, symmetric = kind["layout"] == "array", kind["symmetry"] == "symmetric"
    ranks, count = _sizes(header["sizes"], dense, symmetric)
    columns = 1 if dense else 2 if kind["field"] == "pattern" else 3
    table = _table(text, header.end(), count, columns)
    if dense:  # column by column; if symmetric, from the diagonal down
        cells = np.triu_indices(ranks) if symmetric else np.divmod(np.arange(count), ranks)
        table = np.column_stack([cells[1] + 1, cells[0] + 1, table])
    ends, amounts = table[:, :2], table[:, 2] if columns != 2 else np.ones(count)
    faults = {
        f"names no rank from 1 to {ranks}": ~((ends >= 1) & (ends <= ranks) & (ends % 1 == 0)),
        "is no amount of bytes": ~((amounts >= 0) & (amounts <= 1e30))[:, None],
    }
    for fault, found in faults.items():
        if found.any():
            entry = int(found.any(axis=1).argmax())
            values = " ".join(f"{value:g}" for value in table[entry])
            raise RankpinError(f"entry {entry + 1} ({values}) {fault}")
    senders, receivers = ends.T.astype(np.int64) - 1
    graph = Graph.of(ranks, senders, receivers, 2 * amounts if symmetric else amounts)
    if not graph.total:
        raise RankpinError("it has no traffic between ranks, so there is nothing to order by")
    return graph


def _sizes(line: str, dense: bool, symmetric: bool) -> tuple[int, int]:
    """The number of ranks, and of entries."""
    expected = ["rows", "columns"] if dense else ["rows", "columns", "entries"]
    words = line.split()
    if len(words) != len(expected) or not all(re.fullmatch(r"[0-9]{1,30}", w) for w in words):
        raise RankpinError(f"expected its {', '.join(expected)} as numbers, not {line[:60]!r}")
    rows, columns, count = int(words[0]), int(words[1]), int(words[-1])
    if rows != columns:
        raise RankpinError(f"it is {rows} × {columns}, but traffic between ranks is square")
    if dense:
        count = rows * (rows + 1) // 2 if symmetric else rows * rows
    if rows > MAX_RANKS or count > MAX_PAIRS:
        raise RankpinError(
            f"it has {rows:,} ranks and {count:,} entries; the limits are {MAX_RANKS:,} and"
            f" {MAX_PAIRS:,}"
        )
    return rows, count


def _table(text: str, start: int, count: int, columns: int) -> Floats:
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy's, of a table without rows
            table = np.loadtxt(io.StringIO(text[start:]), comments="%", ndmin=2)
    except ValueError:
        table = None
    if table is None or (len(table) and table.shape[1] != columns):
        number = r"[-+]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
        sound = rf"[ \t]*+(?:{number}(?:[ \t]++{number}){{{columns - 1}}})?[ \t]*+(?:%.*)?$"
        bad = re.compile(rf"^(?!{sound}).*", re.MULTILINE | re.ASCII).search(text, start + 1)
        line = text.count("\n", 0, bad.start() if bad else start) + 1
        raise RankpinError(f"line {line} should have {columns} numbers: {bad and bad[0][:60]!r}")
    if len(table) != count:
        raise RankpinError(
            f"it has {len(table):,} entries but declares {count:,}; copy or record it again"
        )
    return table.reshape(count, columns)
