"""What the Slurm at hand says of one partition: its nodes' shape, and the cluster's settings."""

import collections
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from rankpin.common.getopt import count
from rankpin.common.idlist import parse_ids
from rankpin.common.programs import output_of
from rankpin.jobs.slurm.model.config import SlurmConfig
from rankpin.mapper.node import Core, Gpu, Node, Numa
from rankpin.mapper.topology.loading import load_node
from rankpin.mapper.topology.narrowing import keep_cpus

_ANSWER_SECONDS = 20
_BINDINGS = {"none": "none"} | {unit: f"{unit}s" for unit in ("thread", "core", "socket", "ldom")}

Fields = Mapping[str, str]


@dataclass(frozen=True)
class Partition:
    """The fields that scontrol shows."""

    cluster: Fields
    fields: Fields
    node: Fields  # of its commonest kind

    @property
    def name(self) -> str:
        return self.fields["PartitionName"]

    @property
    def version(self) -> str:
        return self.cluster.get("SLURM_VERSION", "")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Sockets, cores in each, and hardware threads in each core."""
        names = ("Sockets", "CoresPerSocket", "ThreadsPerCore")
        sockets, cores, threads = (count(self.node.get(name)) or 1 for name in names)
        return sockets, cores, threads

    def has_shape_of(self, node: Node) -> bool:
        sockets, cores, threads = self.shape
        whole = node.cores + node.off_limits
        return len(whole) == sockets * cores and len(whole[0].cpus) == threads

    def own_node(self) -> Node | None:
        """This machine, if it is that node and we may use all of it."""
        if self.node.get("NodeHostName", "").partition(".")[0] not in (
            _short_hostname(),
            "localhost",
        ):
            return None
        node = load_node()
        if node.off_limits or not self.has_shape_of(node) or len(node.gpus) != self._gpu_count():
            return None
        return node

    def guessed_node(self) -> Node:
        """Numbered as most servers are: core by core, and then their second hardware threads."""
        sockets, per_socket, threads = self.shape
        total = sockets * per_socket
        cores = tuple(
            Core(tuple(range(i, total * threads, total)), i // per_socket, i // per_socket)
            for i in range(total)
        )
        numa = tuple(
            Numa(i, frozenset(cpu for core in cores if core.numa == i for cpu in core.cpus))
            for i in range(sockets)
        )
        gpus = tuple(Gpu(i, f"gres{i}", "nvidia", str(i)) for i in range(self._gpu_count()))
        return Node(cores, numa, gpus, name=self.node.get("NodeName", ""), source="Slurm")

    def without_reserved(self, node: Node) -> Node:
        """CPUSpecList counts hardware threads in Slurm's own order."""
        if not (listed := self.node.get("CPUSpecList")):
            return node
        sockets = self.config_for(node).sockets(node)
        order = [core for cores in sockets for core in cores for _ in core.cpus]
        reserved = {cpu for i in parse_ids(listed) if i < len(order) for cpu in order[i].cpus}
        return keep_cpus(node, node.cpus - reserved)

    def config_for(self, node: Node) -> SlurmConfig:
        sockets, cores, threads = self.shape
        kinds = ("package", "numa", "l3")
        selection = self.cluster.get("SelectTypeParameters", "").upper()
        plugins = self.cluster.get("TaskPlugin", "")
        parameters = self.cluster.get("TaskPluginParam", "").lower()
        autobind = re.search(r"autobind=(\w+)", parameters)
        bindings = [self.node.get("CpuBind"), self.fields.get("CpuBind"), *parameters.split(",")]
        units = (_BINDINGS.get((word or "").removesuffix("s")) for word in bindings)
        exclusive = self.fields.get("OverSubscribe") == "EXCLUSIVE"
        per_gpu = re.search(r"DefCpuPerGPU=(\d+)", self.fields.get("JobDefaults", ""))
        return SlurmConfig(
            version=tuple(map(int, re.findall(r"\d+", self.version)[:2])) or None,
            whole_nodes=("*",) if exclusive or "linear" in self.cluster["SelectType"] else (),
            socket=next(
                (kind for kind in kinds if len(SlurmConfig(socket=kind).sockets(node)) == sockets),
                None,
            ),
            cpus_are_cores=threads > 1 and count(self.node.get("CPUTot")) == sockets * cores,
            block_default="CR_CORE_DEFAULT_DIST_BLOCK" in selection,
            default_binding=next(filter(None, units), ""),
            autobind=autobind[1] if autobind else "",
            binds_tasks="affinity" in plugins,
            confines_gpus="cgroup" in plugins and self.cluster.get("ConstrainDevices") == "yes",
            cpus_per_gpu=count(per_gpu[1] if per_gpu else self.cluster.get("DefCpuPerGPU")),
        )

    def _gpu_count(self) -> int:
        """From Gres=gpu:a100:4(S:0-1),nvme:1."""
        gres = re.sub(r"\(.*?\)", "", self.node.get("Gres", "")).split(",")
        return sum(count(each.split(":")[-1]) or 0 for each in gres if each.startswith("gpu:"))


def describe_partition(name: str | None, features: str | None = None) -> Partition | None:
    """The default one without `name`. None where no Slurm answers, or it has no such nodes.

    Of the nodes, only those count that have each of `features`, as --constraint gives them.
    """
    partitions = [_fields(line) for line in _ask("scontrol", "-ao", "show", "partition")]
    key, value = ("PartitionName", name.partition(",")[0]) if name else ("Default", "YES")
    fields = next((each for each in partitions if each.get(key) == value), None)
    if not fields:
        return None
    wanted = set() if "|" in (features or "") else set(re.findall(r"[\w.-]+", features or ""))
    kinds = collections.defaultdict(list)
    for line in _ask("sinfo", "-hN", "-p", fields["PartitionName"], "-o", "%N %z %G %f"):
        host, *shape, offered = line.split()
        if wanted <= set(offered.split(",")):
            kinds[tuple(shape)].append(host)
    hosts = max(kinds.values(), key=len, default=[])
    host = _short_hostname() if _short_hostname() in hosts else "".join(hosts[:1])
    node = _fields(" ".join(_ask("scontrol", "-o", "show", "node", host))) if host else {}
    settings = (line.partition("=") for line in _ask("scontrol", "show", "config"))
    cluster = {key.strip(): value.strip() for key, _, value in settings}
    return Partition(cluster, fields, node) if node and "SelectType" in cluster else None


def _ask(*argv: str) -> list[str]:
    return (output_of(argv, timeout=_ANSWER_SECONDS) or "").splitlines()


def _fields(line: str) -> Fields:
    return dict(re.findall(r"(?<!\S)(\w+)=(\S*)", line))


def _short_hostname() -> str:
    return socket.gethostname().partition(".")[0]
