"""A plan: what each rank of one node is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from rankpin.common import formats
from rankpin.common.formats import Json
from rankpin.mapper.variables import YIELDS_TO


@dataclass(frozen=True)
class Memory:
    """`policy` is preferred, bind or interleave, or else one of two that leave the kernel's alone.

    Those are first-touch, whose `nodes` say where pages will land, and none, which has no nodes.
    """

    policy: str
    nodes: tuple[int, ...]


@dataclass(frozen=True)
class GpuId:
    index: int
    pci: str
    uuid: str = ""


@dataclass(frozen=True)
class Rank:
    rank: int
    cpus: tuple[int, ...]
    threads: int
    memory: Memory
    gpus: tuple[GpuId, ...] = ()
    nics: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    unset: tuple[str, ...] = ()  # variables that would undo `env`

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str | None]:
        """What to change in `inherited`, where the user's own settings win. None unsets."""
        wanted = {
            name: value
            for name, value in self.env.items()
            if not any(inherited.get(own) for own in YIELDS_TO.get(name, ()))
        }
        return {name: None for name in self.unset if name in inherited} | wanted

    def to_json(self) -> Json:
        return {
            "rank": self.rank,
            "cpus": list(self.cpus),
            "threads": self.threads,
            "memory": {"policy": self.memory.policy, "nodes": list(self.memory.nodes)},
            "gpus": [{"index": g.index, "pci": g.pci, "uuid": g.uuid} for g in self.gpus],
            "nics": list(self.nics),
            "env": dict(self.env),
            "unset": list(self.unset),
        }

    @staticmethod
    def from_json(entry: Json) -> Rank:
        return Rank(
            rank=entry["rank"],
            cpus=tuple(entry["cpus"]),
            threads=entry["threads"],
            memory=Memory(entry["memory"]["policy"], tuple(entry["memory"]["nodes"])),
            gpus=tuple(GpuId(g["index"], g["pci"], g.get("uuid", "")) for g in entry["gpus"]),
            nics=tuple(entry["nics"]),
            env=dict(entry["env"]),
            unset=tuple(entry.get("unset", ())),
        )


@dataclass(frozen=True)
class Plan:
    ranks: tuple[Rank, ...]
    notes: tuple[str, ...] = ()  # what was given up or is unknown

    def to_json(self) -> Json:
        ranks = [rank.to_json() for rank in self.ranks]
        return {"format": formats.PLAN.version, "notes": list(self.notes), "ranks": ranks}

    @staticmethod
    def from_json(document: Json) -> Plan:
        with formats.PLAN.reading(document):
            return Plan(tuple(map(Rank.from_json, document["ranks"])), tuple(document["notes"]))
