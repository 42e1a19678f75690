"""Points that differ only in numbers: the curves of the scaling plots and of the scaling laws."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.sweep.points import Scalar
from rankpin.kernels.workloads.catalog import kind_named

Coordinates = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Series:
    axes: tuple[str, ...]
    fixed: Mapping[str, Scalar]  # every other parameter
    rows: Mapping[Coordinates, Row]  # ascending

    @property
    def first(self) -> Row:
        return next(iter(self.rows.values()))

    @property
    def implementation(self) -> str:
        names = (row.records[0].implementation for row in self.rows.values())
        return "; ".join(filter(None, dict.fromkeys(names)))


@dataclass(frozen=True)
class NumericRow:
    """A measured row, with a GEMM's shape split into a pattern and a size `n`."""

    row: Row
    parameters: Mapping[str, Scalar]
    numbers: Mapping[str, float]  # those of the parameters that could be an axis


def locate(rows: Iterable[Row]) -> list[list[NumericRow]]:
    """Families of rows, within which only numbers differ."""
    measured = [row for row in rows if row.positive]
    located = []
    for (kind, _), members in grouped(measured, _kind_and_device).items():
        shapes = {} if kind == "command" else _shape_patterns(members)
        followers = {
            name: key.same_as for name, key in kind_named(kind).keys.items() if key.same_as
        }
        for row in members:
            parameters = {**row.parameters, **shapes.get(row.parameters.get("shape"), {})}
            for name, leader in followers.items():
                if parameters.get(name, 0) == parameters.get(leader):
                    del parameters[name]  # or a series along the leader would vary in both
            numbers = {name: n for name, value in parameters.items() if (n := _positive(value))}
            located.append(NumericRow(row, parameters, numbers))
    return list(grouped(located, lambda each: _others(each, tuple(each.numbers))).values())


def varying(family: Sequence[NumericRow], least: int = 2) -> tuple[str, ...]:
    """The axes on which a family has at least `least` values."""
    names = family[0].numbers
    return tuple(n for n in names if len({each.numbers[n] for each in family}) >= least)


def along(axes: tuple[str, ...], family: Sequence[NumericRow]) -> list[Series]:
    series = []
    for members in grouped(family, lambda each: _others(each, axes)).values():
        rows = {tuple([each.numbers[axis] for axis in axes]): each.row for each in members}
        parameters = members[0].parameters if "n" in axes else members[0].row.parameters
        fixed = {name: value for name, value in parameters.items() if name not in axes}
        series.append(Series(axes, fixed, {place: rows[place] for place in sorted(rows)}))
    return series


def curves(families: Iterable[Sequence[NumericRow]]) -> list[Series]:
    """Every series of two or more points along one axis."""
    every = (s for family in families for axis in varying(family) for s in along((axis,), family))
    return [series for series in every if len(series.rows) > 1]


def _kind_and_device(row: Row) -> tuple[Scalar, Scalar]:
    return row.parameters["kind"], row.parameters.get("device")


def _others(each: NumericRow, axes: tuple[str, ...]) -> frozenset[object]:
    return frozenset([item[0] if item[0] in axes else item for item in each.parameters.items()])


@functools.lru_cache(maxsize=4096, typed=True)
def _positive(value: Scalar) -> float | None:
    """Variables, and parameters typed as `1e3`, are stored as text."""
    if value is None or isinstance(value, bool):
        return None
    try:
        number = float(value)
    except ValueError:
        return None
    if not 0 < number < math.inf:
        return None
    return int(number) if number.is_integer() else number


def _shape_patterns(rows: Sequence[Row]) -> dict[Scalar, dict[str, Scalar]]:
    """Each shape under the pattern that most share: n×n×n for cubes, n×4096×4096 if M grows."""
    shapes = {str(row.parameters["shape"]) for row in rows if "shape" in row.parameters}
    choices = {shape: dict(_patterns(shape)) for shape in shapes}
    shared = Counter(pattern for patterns in choices.values() for pattern in patterns)
    best = {shape: max(patterns, key=shared.__getitem__) for shape, patterns in choices.items()}
    return {
        shape: {"shape": pattern, "n": choices[shape][pattern]} if shared[pattern] > 1 else {}
        for shape, pattern in best.items()
    }


def _patterns(shape: str) -> Iterator[tuple[str, int]]:
    sides = [int(side) for side in shape.split("x")]
    for count in (3, 2, 1):
        for growing in itertools.combinations(range(3), count):
            n = min(sides[i] for i in growing)
            words = [_multiple(s, n) if i in growing else str(s) for i, s in enumerate(sides)]
            yield "×".join(words), n


def _multiple(side: int, n: int) -> str:
    if side % n:
        return f"({Fraction(side, n)})n"
    return "n" if side == n else f"{side // n}n"
