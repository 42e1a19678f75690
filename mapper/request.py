"""What the user asks of the planner.

The fields of Request are the one table of planner options: the flags of every command, the keys
of a sweep's placements and the keywords of `plan` all come from it. PlanOptions types those.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypedDict

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formats import Json
from rankpin.common.idlist import format_ids, parse_ids
from rankpin.mapper.mpibind_settings import inherited_options, parse_settings

MAX_RANKS = 16_384  # on one node

_FOR_ALL_GROUPS = ("intel_gpus", "nic", "mps", "policy", "mpibind")
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class PolicyEnv:
    """What a policy takes from the environment, where no flag says otherwise."""

    options: Callable[[Mapping[str, str]], Json] = lambda environ: {}
    topology: str = ""  # the variable that names a topology file


# Each placement policy is the module planner/NAME_policy.py.
POLICIES = {
    "auto": PolicyEnv(),
    "mpibind": PolicyEnv(inherited_options, "MPIBIND_TOPOFILE"),
    "remote": PolicyEnv(),
}


@dataclass(frozen=True)
class Option:
    metavar: str  # empty for a switch
    parse: Callable[[str], object]
    help: str
    short: str = ""


def _option(
    default: object, kind: tuple[str, Callable[[str], object]], text: str, short: str = ""
) -> Any:
    return field(default=default, metadata={"option": Option(*kind, text, short)})


def _count(least: int) -> tuple[str, Callable[[str], int]]:
    def parse(text: str) -> int:
        digits = "0" if text.lower() == "none" else text
        if not (digits.isdecimal() and len(digits) < 9 and least <= int(digits) <= MAX_RANKS):
            raise RankpinError(f"expected a whole number from {least} to {MAX_RANKS}, not {text!r}")
        return int(digits)

    return "N", parse


def _choice(*choices: str) -> tuple[str, Callable[[str], str]]:
    def parse(text: str) -> str:
        word = text.lower()
        if "yes" in choices and word in _TRUTHS:
            word = "yes" if _TRUTHS[word] else "no"
        if word not in choices:
            raise RankpinError(unknown("value", text, choices))
        return word

    return "|".join(choices), parse


def _truth(text: str) -> bool:
    return _choice("yes", "no")[1](text) == "yes"


def _ids(text: str) -> tuple[int, ...]:
    if ids := parse_ids(text):
        return ids
    raise RankpinError("the list is empty; give one such as 0-3,8")


def _mpibind(text: str) -> str:
    parse_settings(text)
    return text


_SWITCH = ("", _truth)
_LIST = ("LIST", _ids)


@dataclass(frozen=True)
class Group:
    """Some of each node's ranks, whose options override the request's."""

    ranks: int
    options: Mapping[str, object] = field(default_factory=dict, hash=False)  # as for `plan`
    program: tuple[str, ...] = ()  # for `rankpin exec`

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranks", _parsed("its ranks", _count(1)[1], self.ranks))
        for name in self.options:
            if name in _FOR_ALL_GROUPS:
                raise RankpinError(f"{flag(name)} holds for all groups, so give it outside them")
            if name not in OPTIONS:
                raise RankpinError(unknown("planner option", name, OPTIONS))

    def request_within(self, request: Request) -> Request:
        own: Json = dict(self.options)
        return replace(request, groups=(), **own)

    def __str__(self) -> str:
        """As the value of --group."""
        flags = [f"{flag(name)}={_text(value)}" for name, value in self.options.items()]
        program = ["--", *self.program] if self.program else []
        return shlex.join([str(self.ranks), *flags, *program])


@dataclass(frozen=True)
class Request:
    """Values may also be given as the text of their flag, such as `cpus="0-3,8"`."""

    ranks: int | None = None  # on this node; by default one for each GPU, or else each domain
    cores_per_rank: int | None = _option(
        None, _count(1), "Cores for each rank (default: as many as fit).", "-c"
    )
    threads_per_rank: int | None = _option(
        None, _count(0), "Threads for each rank, or none to set no count (default: one a CPU)."
    )
    smt: int | None = _option(None, _count(1), "Hardware threads to use on each core (default 1).")
    gpus_per_rank: int | None = _option(
        None, _count(0), "GPUs for each rank, or none (default: all are used)."
    )
    cpus: tuple[int, ...] | None = _option(None, _LIST, "Use only these CPUs (OS numbers).")
    gpus: tuple[int, ...] | None = _option(None, _LIST, "Use only these GPUs.")
    numa: tuple[int, ...] | None = _option(
        None, _LIST, "Use only these NUMA nodes and their cores."
    )
    reserve_per_l3: int = _option(0, _count(0), "Leave the first N cores of each L3 idle.")
    reserve_per_domain: int = _option(
        0, _count(0), "Leave the first N cores of each NUMA domain idle."
    )
    order: str = _option("gpu", _choice("gpu", "cpu"), "Number ranks by their GPUs or their cores.")
    gpu_local: bool = _option(False, _SWITCH, "Use only the NUMA domains that have a GPU.")
    equal: bool = _option(False, _SWITCH, "Give every rank the same number of cores.")
    memory: str = _option(
        "auto",
        _choice("auto", "preferred", "bind", "interleave", "hbm", "none"),
        "The memory policy.",
    )
    all_gpus_visible: bool = _option(
        False, _SWITCH, "Hide no GPU, and put rank i beside device i (for PyTorch and JAX)."
    )
    intel_gpus: str = _option(
        "auto", _choice("auto", "cards", "tiles"), "What counts as one Intel GPU."
    )
    pin_threads: str = _option(
        "auto",
        _choice("auto", "yes", "no"),
        "Pin OpenMP threads (auto: if the executable links OpenMP).",
    )
    nic: str = _option("auto", _choice("auto", "none"), "Choose each rank's NIC, or leave it be.")
    policy: str = _option(
        "auto",
        _choice(*POLICIES),
        "rankpin's placement, mpibind's, or the worst one, for comparison.",
    )
    mpibind: str | None = _option(
        None, ("OPTIONS", _mpibind), "mpibind's own options, such as smt:2,gpu:0; sets the policy."
    )
    mps: bool = _option(False, _SWITCH, "Run ranks that share an NVIDIA GPU through CUDA MPS.")
    groups: tuple[Group, ...] = ()  # where the ranks are unlike, in the order of their local ranks

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", tuple(self.groups))
        if self.ranks is not None:
            object.__setattr__(self, "ranks", _parsed("ranks", _count(1)[1], self.ranks))
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value is not _DEFAULTS[name]:
                value = (
                    _DEFAULTS[name] if value is None else _parsed(flag(name), option.parse, value)
                )
                object.__setattr__(self, name, value)
        if self.mpibind is not None:
            if self.policy not in (_DEFAULTS["policy"], "mpibind"):
                raise RankpinError(
                    f"--mpibind and --policy {self.policy} exclude each other; drop one"
                )
            object.__setattr__(self, "policy", "mpibind")

    @staticmethod
    def from_options(options: Mapping[str, object]) -> Request:
        """From values or their text, by field name; with hyphens or underscores."""
        named: Json = {key.replace("-", "_"): value for key, value in options.items()}
        for name in named:
            if name not in ("ranks", "groups") and name not in OPTIONS:
                raise RankpinError(unknown("planner option", name, OPTIONS))
        return Request(**named)

    def to_options(self) -> Json:
        """The options that differ from their defaults, as JSON values. `ranks` is not one."""
        values = {name: getattr(self, name) for name in OPTIONS}
        return {
            name: format_ids(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value != _DEFAULTS[name]
        }

    def to_arguments(self) -> list[str]:
        """The flags that ask for this request, but for its number of ranks."""
        words = [word for group in self.groups for word in ("--group", str(group))]
        for name, value in self.to_options().items():
            words += [flag(name), str(value)] if OPTIONS[name].metavar else [flag(name)]
        return words

    def group_of(self, rank: int) -> Group | None:
        """The group of a local rank, if there are groups and they reach that far."""
        for group in self.groups:
            if rank < group.ranks:
                return group
            rank -= group.ranks
        return None

    def of_rank(self, rank: int) -> Request:
        """The options that hold for one local rank."""
        group = self.group_of(rank)
        return group.request_within(self) if group else self

    def inheriting(self, environ: Mapping[str, str]) -> Request:
        """With the options that its policy takes from the environment. Flags win."""
        inherited = POLICIES[self.policy].options(environ).items()
        return replace(self, **{k: v for k, v in inherited if getattr(self, k) is None})

    def inherited_topology(self, environ: Mapping[str, str]) -> str | None:
        """The topology file that its policy takes from the environment, if any."""
        return environ.get(POLICIES[self.policy].topology) or None


class PlanOptions(TypedDict, total=False):
    """The fields of Request, as keywords for a type checker. Text is parsed as the flag's is."""

    ranks: int | str | None
    cores_per_rank: int | str | None
    threads_per_rank: int | str | None
    smt: int | str | None
    gpus_per_rank: int | str | None
    cpus: Iterable[int] | int | str | None
    gpus: Iterable[int] | int | str | None
    numa: Iterable[int] | int | str | None
    reserve_per_l3: int | str
    reserve_per_domain: int | str
    order: Literal["gpu", "cpu"]
    gpu_local: bool
    equal: bool
    memory: Literal["auto", "preferred", "bind", "interleave", "hbm", "none"]
    all_gpus_visible: bool
    intel_gpus: Literal["auto", "cards", "tiles"]
    pin_threads: Literal["auto", "yes", "no"] | bool
    nic: Literal["auto", "none"]
    policy: str
    mpibind: str | None
    mps: bool
    groups: Iterable[Group]


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Request) if f.metadata}
_DEFAULTS = {f.name: f.default for f in fields(Request)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _text(value: object) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def _parsed(label: str, parse: Callable[[str], object], value: object) -> object:
    try:
        return parse(_text(value).strip())
    except RankpinError as error:
        raise RankpinError(f"{label}: {error}") from None
