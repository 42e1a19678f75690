"""What one node tells the judge: its ranks, and the cores and GPUs that the job has there."""

import base64
import json
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common import formats, procfs
from rankpin.common.grouping import flat, grouped
from rankpin.mapper.binding.local_rank import find_launcher
from rankpin.mapper.binding.observe import Observation, cores_of
from rankpin.mapper.node import Node


@dataclass(frozen=True)
class JobGpu:
    pci: str
    partitioned: bool = False  # ranks on different partitions have the same address
    in_use: bool | None = None  # by anyone, where NVML said


@dataclass(frozen=True)
class NodeReport:
    host: str
    cores: tuple[int, ...] = ()  # each by its first CPU; none if the job's share is unknown
    gpus: tuple[JobGpu, ...] = ()
    ranks: tuple[Observation, ...] = ()

    @classmethod
    def of_job(
        cls, host: str, node: Node, cpus: Collection[int], environ: Mapping[str, str]
    ) -> Self:
        """With no ranks yet. The job has these variables, and its launcher may use `cpus`."""
        cores = cores_of(node, node.cpus.intersection(cpus))
        # Without cgroups, Slurm's daemon has the whole node, whatever share the job has of it.
        counts = f"{environ.get('SLURM_JOB_CPUS_PER_NODE')},{environ.get('SLURM_CPUS_ON_NODE')}"
        if len(cores) > max(map(int, re.findall(r"(?<![x\d])\d+", counts)), default=len(cores)):
            cores = ()
        listed = environ.get("SLURM_JOB_GPUS") or environ.get("SLURM_STEP_GPUS") or ""
        indices = set(map(int, re.findall(r"\d+", listed)))
        gpus = [gpu for gpu in node.gpus if gpu.pci]
        if 0 < len(indices) < len(gpus):  # no device cgroup hides the other jobs'
            gpus = [gpu for gpu in gpus if gpu.index in indices]
        by_address = grouped(gpus, lambda gpu: gpu.pci).items()
        cards = (JobGpu(pci, len(on) > 1 or bool(on[0].instances)) for pci, on in by_address)
        return cls(host, cores, tuple(cards))

    @classmethod
    def around(cls, rank: Observation, node: Node) -> Self:
        """The job of a running rank, which has the CPUs of whatever started it."""
        environ = procfs.environment(rank.pid)
        starter = find_launcher(rank.pid, environ)[1] or procfs.parent(rank.pid)
        return cls.of_job(rank.host, node, procfs.affinity(starter or rank.pid), environ)

    def having(self, ranks: Iterable[Observation], in_use: Mapping[str, bool]) -> Self:
        gpus = tuple(replace(gpu, in_use=in_use.get(gpu.pci)) for gpu in self.gpus)
        return replace(self, ranks=tuple(ranks), gpus=gpus)

    def encode(self) -> str:
        """One word of ASCII. Threads repeat their masks, so it shrinks about twenty times."""
        parts = {"gpus": list(map(vars, self.gpus)), "ranks": [r.to_json() for r in self.ranks]}
        text = json.dumps(formats.RANK_REPORT.stamp(vars(self) | parts), separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode(), 1)).decode()

    @classmethod
    def decode(cls, word: str) -> Self:
        document = json.loads(zlib.decompress(base64.b64decode(word)))
        with formats.RANK_REPORT.reading(document):
            gpus = tuple(JobGpu(**gpu) for gpu in document["gpus"])
            ranks = tuple(map(Observation.from_json, document["ranks"]))
            return cls(document["host"], tuple(document["cores"]), gpus, ranks)


def merged(reports: Iterable[NodeReport]) -> list[NodeReport]:
    """One for each host, where each rank has reported for itself."""
    nodes = []
    for host, parts in sorted(grouped(reports, lambda report: report.host).items()):
        cores = sorted(set(flat(part.cores for part in parts)))
        views = grouped(flat(part.gpus for part in parts), lambda gpu: gpu.pci).values()
        gpus = (max(each, key=lambda gpu: (None, False, True).index(gpu.in_use)) for each in views)
        ranks = flat(part.ranks for part in parts)
        nodes.append(NodeReport(host, tuple(cores), tuple(gpus), tuple(ranks)))
    return nodes
