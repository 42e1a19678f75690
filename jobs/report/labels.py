"""Short names for points, which spell out only what tells them apart."""

from collections.abc import Collection, Iterable, Mapping

from rankpin.common.formatting import byte_size, change, counted, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Speedup
from rankpin.jobs.sweep.points import Scalar
from rankpin.kernels.workloads.catalog import kind_named

Parameters = Mapping[str, Scalar]

_COUNTS = {"nodes": "node", "ranks_per_node": "rank", "threads": "thread"}


class Labels:
    def __init__(self, rows: Iterable[Row]) -> None:
        everything = [row.parameters for row in rows]
        kinds = grouped(everything, lambda parameters: parameters["kind"])
        self._varying_in = {kind: _varying(members) for kind, members in kinds.items()}
        self._varying = _varying(everything)

    def workload(self, parameters: Parameters, without: Collection[str] = ()) -> str:
        """The workload, its options and its variables."""
        kind = str(parameters["kind"])
        keys = kind_named(kind).keys
        words: list[Scalar] = [] if kind == "command" or "kind" in without else [kind]
        for name, value in parameters.items():
            if name in without or name in _COUNTS or name == "placement":
                continue
            label = keys[name].label if name in keys else None
            if label == "value" or name == "command":
                words.append(byte_size(value) if name == "size" and type(value) is int else value)
            elif name in self._varying_in[kind] or label:
                words.append(f"{name.removeprefix('env.')}={value}")
        return printable(" ".join(map(str, words)))

    def case(self, parameters: Parameters, without: Collection[str] = ()) -> str:
        """All that varies, but for the placement."""
        parts = [self.workload(parameters, without)]
        for name, noun in _COUNTS.items():
            count = parameters.get(name)
            if name in self._varying and name not in without and isinstance(count, int):
                each = " a node" if name == "ranks_per_node" and "nodes" in self._varying else ""
                parts.append(counted(count, noun) + each)
        return ", ".join(filter(None, parts))

    def point(self, parameters: Parameters, without: Collection[str] = ()) -> str:
        parts = [self.case(parameters, without)]
        if "placement" in self._varying and "placement" not in without:
            parts.append(printable(str(parameters["placement"])))
        return ", ".join(filter(None, parts))


def _varying(members: list[Parameters]) -> set[str]:
    names = {name for parameters in members for name in parameters}
    return {name for name in names if len({each.get(name) for each in members}) > 1}


def interval(speedup: Speedup) -> str:
    if speedup.interval is None:
        return "unknown"
    if speedup.uninformative:
        return "too wide to tell"
    low, high = speedup.interval
    return f"{change(low)} to {change(high)}"
