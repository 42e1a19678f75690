"""Short names for points, which spell out only what tells them apart."""

import re
from collections.abc import Collection, Iterable, Mapping

from rankpin.common.formatting import byte_size, change, counted, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.statistics import Speedup
from rankpin.jobs.sweep.points import Point, Scalar
from rankpin.jobs.sweep.user_command import parameter_names
from rankpin.kernels.workloads.catalog import kind_named

Parameters = Mapping[str, Scalar]

_COUNTS = {"nodes": "node", "ranks_per_node": "rank", "threads": "thread"}


class Labels:
    def __init__(self, everything: Iterable[Parameters]) -> None:
        everything = list(everything)
        programs = grouped(everything, _program)
        self._varying_in = {program: _varying(members) for program, members in programs.items()}
        self._varying = _varying(everything)
        self.shared = {name for each in everything[:1] for name in each} - self._varying

    def workload(self, parameters: Parameters, without: Collection[str] = ()) -> str:
        """The workload, its options and its variables."""
        kind = str(parameters["kind"])
        keys = kind_named(kind).keys
        words: list[Scalar] = [] if kind == "command" or "kind" in without else [kind]
        named = self._varying_in.get(_program(parameters), set())
        if kind == "command":
            named = {*named, *parameter_names(parameters), "run.figure"} - {"kind"}
        for name, value in parameters.items():
            if name in without or name in _COUNTS or name == "placement":
                continue
            label = keys[name].label if name in keys else None
            if name == "command":
                words.append(_as_typed(str(value)))
            elif label == "value":
                words.append(byte_size(value) if name == "size" and type(value) is int else value)
            elif name in named or label:
                words.append(f"{name.removeprefix('env.').removeprefix('run.')}={value}")
        return printable(" ".join(map(str, words)))

    def problem(self, point: Point, without: Collection[str] = ()) -> str:
        """The workload and the nodes, without what a configuration chooses."""
        parameters = point.parameters
        variables = [name for name in parameters if name.startswith("env.")]
        return self.case(
            parameters, {*without, *variables, *point.workload.tuned, "ranks_per_node", "threads"}
        )

    def configuration(self, point: Point) -> str:
        return configuration(point, self._varying)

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


def configuration(point: Point, named: Collection[str] | None = None) -> str:
    """As in `4 ranks × 8 threads, BLOCK=64, placement auto`, with all its values or those named."""
    config, parameters = point.config, point.parameters
    several = config.nodes > 1 or "nodes" in (named or ())
    words = [counted(config.ranks_per_node, "rank") + (" a node" if several else "")]
    if config.threads:
        words[0] += f" × {counted(config.threads, 'thread')}"
    for name in (*point.workload.tuned, *(f"env.{name}" for name, _ in config.env)):
        if named is None or name in named:
            words.append(f"{name.removeprefix('env.')}={parameters[name]}")
    bound = config.planner_arguments is not None
    words.append(f"placement {config.placement.name}" if bound else "unbound")
    return printable(", ".join(words))


def _program(parameters: Parameters) -> tuple[Scalar, Scalar]:
    return parameters["kind"], parameters.get("command")


def _as_typed(command: str) -> str:
    """Without the quotes that storing it put around a placeholder."""
    return re.sub(r"(?<!\S)'([\w=./-]*\{\w+\}[\w=./-]*)'(?!\S)", r"\1", command)


def _varying(members: list[Parameters]) -> set[str]:
    names = {name for parameters in members for name in parameters}
    return {name for name in names if len({each.get(name) for each in members}) > 1}


def utc_minute(started: str) -> str:
    """From a time in ISO 8601 and UTC, as records have it."""
    return f"{started[:16].replace('T', ' ')} UTC"


def interval(speedup: Speedup) -> str:
    if speedup.interval is None:
        return "unknown"
    if speedup.uninformative:
        return "too wide to tell"
    low, high = speedup.interval
    return f"{change(low)} to {change(high)}"
