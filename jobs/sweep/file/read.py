"""Reading a sweep file. Every fault is found here, with its line, before anything runs."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankpin.common import formats, values, yamlfile
from rankpin.common.errors import RankpinError
from rankpin.common.yamlfile import Value
from rankpin.jobs.config.read import refuse_commented_directives
from rankpin.jobs.slurm import batch, directives
from rankpin.jobs.slurm.options import SBATCH
from rankpin.jobs.sweep.file import command
from rankpin.jobs.sweep.points import Method, OrderFile, Placement, Scalar
from rankpin.kernels.workloads.catalog import WORKLOADS, kind_named
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.request import OPTIONS, Request

MAX_POINTS = 200_000
MAX_REPEATS = 1000
MAX_SAMPLES = 10_000

PLACEMENTS = {
    "auto": (),
    "none": None,
    "mpibind": ("--policy", "mpibind"),
    "mps": ("--mps",),
    "remote": ("--policy", "remote"),
}
_SPELLINGS_OF_NONE = dict.fromkeys(("off", "no", "false", "null", "unbound"), "none")


@dataclass(frozen=True)
class Axes:
    """Those that a workload takes from the top of the file unless it has its own."""

    nodes: tuple[int, ...] = (1,)
    ranks_per_node: tuple[int, ...] = (1,)
    threads: tuple[int | None, ...] = (None,)
    placement: tuple[Placement, ...] = (Placement("auto", ()),)
    env: tuple[tuple[str, tuple[str, ...]], ...] = ()


@dataclass(frozen=True)
class WorkloadEntry:
    """One item of `workloads`."""

    kind: str
    options: Mapping[str, tuple[Scalar, ...]]
    axes: Axes
    source: Value

    @property
    def size(self) -> int:
        axes = self.axes
        lists = (axes.nodes, axes.ranks_per_node, axes.threads, axes.placement)
        return math.prod(map(len, (*lists, *dict(axes.env).values(), *self.options.values())))

    @property
    def devices(self) -> tuple[Scalar, ...]:
        """Those that it asks for, among auto, cpu and gpu."""
        key = kind_named(self.kind).keys.get("device")
        return self.options.get("device", (key.default,)) if key else ()


@dataclass(frozen=True)
class SweepFile:
    name: str
    method: Method
    entries: tuple[WorkloadEntry, ...]
    job: batch.Job  # what every submitted job asks for
    points_per_job: int = 50
    jobs_at_once: int | None = None  # of each array

    @property
    def asks_slurm_for_gpus(self) -> bool:
        asked = (re.search(r"gpus|gres\b.*gpu|(^|\s)-G", text) for text in self.job.directives)
        return self.job.gpus_per_node not in (None, "0") or any(asked)


def read(path: Path) -> SweepFile:
    document = yamlfile.load(path)
    _require_known_format(document)
    keys = ("format", "name", *_AXES, *_METHOD, "workloads", "slurm", *_JOB, *_ARRAY)
    entries = document.mapping(keys, required=["workloads"])
    axes = _with_axes(Axes(), entries)
    listed = entries["workloads"]
    if not listed.content:
        raise listed.error("list at least one, such as `- {kind: gemm}`")
    workloads = tuple(_entry(item, axes) for item in listed.items())
    if (points := sum(entry.size for entry in workloads)) > MAX_POINTS:
        size = f"{points:,}" if points < 10**18 else "far too many"
        raise RankpinError(
            f"{path} has {size} points, past the limit of {MAX_POINTS:,};"
            " shorten its lists or split it into several sweeps"
        )
    name = _parsed(entries, {"name": values.text}).get("name", "").strip()
    method = Method(**_parsed(entries, _METHOD))
    return SweepFile(name or path.stem, method, workloads, **_slurm(entries))


def _require_known_format(document: Value) -> None:
    """Before the other keys, since a newer format may have new ones."""
    stated = document.mapping().get("format")
    if stated and not formats.SWEEP_FILE.reads(version := stated.integer(minimum=1)):
        raise stated.error(formats.SWEEP_FILE.refusal(version))


def _parsed(
    entries: Mapping[str, Value], readers: Mapping[str, Callable[[Value], Any]]
) -> dict[str, Any]:
    """A key whose value is null keeps its default, but `placement: null` is a spelling of none."""
    given = {k: v for k, v in entries.items() if not v.is_null or k in ("placement", "directives")}
    return {key: parse(given[key]) for key, parse in readers.items() if key in given}


@contextlib.contextmanager
def _at(value: Value) -> Iterator[None]:
    """Give another part's refusal the line of `value`."""
    try:
        yield
    except RankpinError as error:
        raise value.error(str(error)) from error


def _entry(value: Value, shared: Axes) -> WorkloadEntry:
    if isinstance(value.content, str):  # `- gemm`
        value = replace(value, content={"kind": replace(value, key="kind")})
    if "kind" not in value.mapping():
        every_key = {key: None for kind in WORKLOADS.values() for key in kind.keys}
        value.mapping(("kind", *every_key, *command.KEYS, *_AXES), required=["kind"])
    kind = values.choice(*WORKLOADS, "command")(value.mapping()["kind"])
    keys = kind_named(kind).keys
    entries = value.mapping(("kind", *(command.KEYS if kind == "command" else keys), *_AXES))
    if kind == "command":
        value.mapping(required=["command"])
        options = command.read_axes(entries)
    else:
        options = {k: values.axis(entries[k], keys[k].parse) for k in keys if k in entries}
    axes = _with_axes(shared, entries)
    stated = None not in axes.threads or "OMP_NUM_THREADS" in dict(axes.env)
    if command.names_threads_beyond_command(options) and not stated:
        raise value.error("{threads} outside `command` needs a number under `threads`, not auto")
    return WorkloadEntry(kind, options, axes, value)


def _with_axes(inherited: Axes, entries: Mapping[str, Value]) -> Axes:
    given = _parsed(entries, _AXES)
    env = dict(inherited.env) | given.pop("env", {})
    return replace(inherited, **given, env=tuple(sorted(env.items())))


def _threads(value: Value) -> int | None:
    return None if value.text().strip().lower() == "auto" else values.count(value)


def _env(value: Value) -> dict[str, tuple[str, ...]]:
    variables = value.mapping()
    for name, listed in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise listed.error("is not a variable's name; use letters, digits and _")
        if re.fullmatch(r"#[^\s:]+", listed.comment):
            raise listed.error(f"YAML reads {listed.comment} as a comment; put it in quotes")
    return {name: values.axis(listed, values.text) for name, listed in variables.items()}


def _placements(value: Value) -> tuple[Placement, ...]:
    named: dict[str, Placement] = {}
    for group in values.axis(value, _placement_group):
        for placement in group:
            if named.setdefault(placement.name, placement) != placement:
                raise value.error(f"{placement.name!r} names two placements; rename one")
    if not named:
        raise value.error("is empty; name a placement, such as auto")
    return tuple(named.values())


def _placement_group(value: Value) -> tuple[Placement, ...]:
    """A built-in name, or any number of `name: {planner options}`."""
    if not isinstance(value.content, dict):
        return (_built_in(value),)
    return tuple(
        _named(name, options) if options.content != "" else _built_in(replace(value, content=name))
        for name, options in value.content.items()
    )


def _built_in(value: Value) -> Placement:
    name = values.choice(*PLACEMENTS, **_SPELLINGS_OF_NONE)(value)
    return Placement(name, PLACEMENTS[name])


def _named(name: str, value: Value) -> Placement:
    if name.lower() in PLACEMENTS.keys() - {"mps"}:  # which older files may have for their own
        raise value.error("is a built-in placement; give your own another name")
    if isinstance(value.content, str):
        raise value.error("write a placement of your own as `packed: {cores_per_rank: 2}`")
    entries = value.options([*OPTIONS, "rank_order"])
    order = _order_file(entries.pop("rank_order")) if "rank_order" in entries else None
    options = {key: ",".join(map(Value.text, item.items())) for key, item in entries.items()}
    for key, item in entries.items():
        with _at(replace(item, key="")):
            Request.from_options({key: options[key]})
    with _at(value):
        return Placement(name, tuple(Request.from_options(options).to_arguments()), order)


def _order_file(value: Value) -> OrderFile:
    path = Path(value.text()).expanduser().absolute()
    with _at(value):
        return OrderFile(str(path), RankOrder.load(path).digest)


def _slurm(top: Mapping[str, Value]) -> dict[str, Any]:
    """Its keys may also stand at the top of the file."""
    section = top.get("slurm")
    nested = section.mapping((*_JOB, *_ARRAY)) if section and not section.is_null else {}
    for key in nested.keys() & top.keys():
        raise nested[key].error(f"repeats line {top[key].line}; keep one of the two")
    entries = {**top, **nested}
    job = batch.Job()
    for key, setting in _parsed(entries, _JOB).items():
        with _at(entries[key]):
            job = replace(job, **{key: setting})
            batch.render(job, [])
    return {"job": job, **_parsed(entries, _ARRAY)}


def _at_most(limit: int) -> Callable[[Value], int]:
    def parse(value: Value) -> int:
        if len(value.items()) != 1:
            raise value.error("is not an axis; give one number")
        if (number := values.count(value.items()[0])) > limit:
            raise value.error(f"{number:,} is past the limit of {limit:,}")
        return number

    return parse


def time_limit(value: Value) -> str:
    """Slurm's own forms, in which a bare number is minutes, or one with a unit such as 2h."""
    text = value.text().strip()
    has_unit = re.fullmatch(r"[\d.]+\s*[A-Za-z]+", text)
    return str(math.ceil(values.duration(value) / 60)) if has_unit else text


def _texts(value: Value) -> tuple[str, ...]:
    return tuple(values.text(item) for item in value.items() if not item.is_empty)


def _directives(value: Value) -> tuple[str, ...]:
    refuse_commented_directives(value)
    refuse_own_directives(value)
    return _texts(value)


def refuse_own_directives(value: Value) -> None:
    for item in value.items():
        if item.is_empty:
            continue
        with _at(item):
            options, _ = SBATCH.parse(directives.parse_extra(values.text(item)))
        if taken := [option.name for option in options if option.name in batch.SET_BY_RUNNERS]:
            raise item.error(f"the sweep sets --{taken[0]} itself; leave it out")


_AXES: dict[str, Callable[[Value], Any]] = {
    "nodes": lambda value: values.axis(value, values.count),
    "ranks_per_node": lambda value: values.axis(value, values.count),
    "threads": lambda value: values.axis(value, _threads),
    "placement": _placements,
    "env": _env,
}
_METHOD: dict[str, Callable[[Value], Any]] = {
    "repeats": _at_most(MAX_REPEATS),
    "samples": _at_most(MAX_SAMPLES),
    "sample_time": values.duration,
    "timeout": values.duration,
}
_JOB: dict[str, Callable[[Value], Any]] = {
    "account": values.text,
    "partition": lambda value: ",".join(_texts(value)),
    "time": time_limit,
    "gpus_per_node": values.text,
    "exclusive": Value.boolean,
    "directives": _directives,
    "modules": _texts,
    "spack_environment": values.text,
}
_ARRAY = {"points_per_job": values.count, "jobs_at_once": values.count}
