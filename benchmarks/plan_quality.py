"""Judge the default plans on real nodes' hwloc exports, beside those of `--policy mpibind`.

    python benchmarks/plan_quality.py FILE.xml ...

topologies.tsv, beside this script, says where the exports of the documented figures are published.
The judge reads the XML itself, so that a misreading in rankpin shows as a fault. Exits 1 if a
default plan has a fault, or a smaller smallest rank than mpibind's.
"""

import re
import statistics
import sys
import xml.etree.ElementTree as ET
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rankpin.mapper import load_node, plan

Cpus = frozenset[int]


@dataclass
class Node:
    cores: list[Cpus] = field(default_factory=list)
    packages: list[Cpus] = field(default_factory=list)
    numa: dict[int, Cpus] = field(default_factory=dict)
    with_memory: set[int] = field(default_factory=set)
    gpus: dict[str, Cpus] = field(default_factory=dict)  # PCI address -> nearest CPUs
    partitions: dict[str, int] = field(default_factory=dict)  # PCI address -> GPUs there


def bits(mask: str) -> Cpus:
    value = 0
    for word in mask.split(","):
        value = value << 32 | (0xFFFFFFFF if "..." in word else int(word or "0", 16))
    return frozenset(i for i in range(value.bit_length()) if value >> i & 1)


def gpu_count(device: ET.Element) -> int:
    names = [child.get("name", "") for child in device.findall("object")]
    if named := sum(bool(re.fullmatch(r"(nvml|rsmi|ze)\d+", name)) for name in names):
        return named
    kind, vendor = re.match(r"(\w+) \[(\w+):", device.get("pci_type")).groups()
    return int(vendor in ("10de", "1002") and kind in ("0300", "0302", "0380", "1200"))


def read_node(path: Path) -> Node:
    root = ET.parse(path).getroot().find("object")
    allowed = bits(root.get("allowed_cpuset", root.get("cpuset"))) & bits(root.get("cpuset"))
    node = Node()

    def walk(obj: ET.Element, near: Cpus) -> None:
        kind = obj.get("type")
        if obj.get("cpuset") is not None:
            near = bits(obj.get("cpuset")) & allowed
        if kind == "NUMANode":
            node.numa[int(obj.get("os_index"))] = near
            if int(obj.get("local_memory", 0)):
                node.with_memory.add(int(obj.get("os_index")))
        elif kind == "Core" and near:
            node.cores.append(near)
        elif kind in ("Package", "Socket") and near:
            node.packages.append(near)
        elif kind == "PCIDev" and (count := gpu_count(obj)):
            node.gpus[obj.get("pci_busid")] = near
            node.partitions[obj.get("pci_busid")] = count
        for child in obj.findall("object"):
            walk(child, near)

    walk(root, allowed)
    node.numa = node.numa or {0: allowed}
    node.with_memory = node.with_memory or set(node.numa)
    return node


def cores_in(node: Node, cpus) -> int:
    return sum(not core.isdisjoint(cpus) for core in node.cores)


def gpu_faults(node: Node, ranks: list[dict]) -> set[str]:
    users = Counter((gpu["pci"], gpu["index"]) for rank in ranks for gpu in rank["gpus"])
    seen = Counter(pci for pci, _ in users)
    if not seen.keys() <= node.gpus.keys():
        return {"unknown GPU"}
    if not node.gpus:
        return set()
    held = [len(rank["gpus"]) for rank in ranks]
    if min(held) == 0:
        return {"rank without a GPU"}
    faults = set()
    if any(seen[pci] < count for pci, count in node.partitions.items()):
        faults.add("GPU unused")
    shares = list(users.values())
    if (
        max(held) - min(held) > 1
        or max(shares) - min(shares) > 1
        or min(max(held), max(shares)) > 1
    ):
        faults.add("GPUs shared unevenly")
    return faults | locality_faults(node, ranks)


def locality_faults(node: Node, ranks: list[dict]) -> set[str]:
    """A rank may sit away from its GPU only when that GPU's own ranks fill the place."""
    faults = set()
    localities = [
        [node.gpus[g["pci"]] for g in rank["gpus"] if node.gpus[g["pci"]]] for rank in ranks
    ]
    for rank, mine in zip(ranks, localities, strict=True):
        if not mine or any(not local.isdisjoint(rank["cpus"]) for local in mine):
            continue
        local = mine[0]
        taken = {
            cpu
            for other, theirs in zip(ranks, localities, strict=True)
            if local in theirs
            for cpu in other["cpus"]
        }
        if 2 * cores_in(node, local & taken) <= cores_in(node, local):
            faults.add("rank far from its GPU")
        package = frozenset().union(*(p for p in node.packages if any(p & h for h in mine)))
        tenants = sum(any(package & h for h in theirs) for theirs in localities)
        if package.isdisjoint(rank["cpus"]) and tenants <= cores_in(node, package):
            faults.add("rank on another package than its GPU")
    return faults


def faults_of(node: Node, count: int, ranks: list[dict], peer: bool) -> set[str]:
    allowed = frozenset().union(*node.cores)
    if len(ranks) != count or not all(r["cpus"] and allowed.issuperset(r["cpus"]) for r in ranks):
        return {"invalid CPUs"}
    faults = gpu_faults(node, ranks)
    used = {cpu for rank in ranks for cpu in rank["cpus"]}
    if count <= len(node.cores) and sum(cores_in(node, r["cpus"]) for r in ranks) > cores_in(
        node, used
    ):
        faults.add("ranks share a core")
    for rank in ranks:
        if rank["memory"]["policy"] == "none" and peer:  # mpibind leaves memory to first touch
            continue
        local = {index for index, cpus in node.numa.items() if not cpus.isdisjoint(rank["cpus"])}
        usable = local if local <= node.with_memory else node.with_memory  # else it must borrow
        if not rank["memory"]["nodes"] or not usable.issuperset(rank["memory"]["nodes"]):
            faults.add("memory not local")
    return faults


def main(paths: list[Path]) -> bool:
    plans, faulty, peer_faulty, gains = 0, 0, 0, []
    for path in paths:
        node, loaded = read_node(path), load_node(path)
        gpus = sum(node.partitions.values())
        for count in sorted({1, 2, 3, 4, 6, 8, gpus, 2 * gpus, len(node.cores)} - {0}):
            ours, peer = (
                plan(loaded, ranks=count, policy=policy).to_json()["ranks"]
                for policy in ("auto", "mpibind")
            )
            faults = faults_of(node, count, ours, peer=False)
            peer_faults = faults_of(node, count, peer, peer=True)
            plans += 1
            if peer_faults:
                peer_faulty += 1
            if faults:
                faulty += 1
                print(f"{path.name} -n {count}: {', '.join(sorted(faults))}")
            elif not peer_faults:
                least = [min(cores_in(node, r["cpus"]) for r in ranks) for ranks in (ours, peer)]
                gains.append(least[0] / least[1])
    smaller = sum(gain < 1 for gain in gains)
    print(f"Faulty plans of {plans}, on {len(paths)} nodes: {faulty}; under mpibind {peer_faulty}")
    if gains:
        mean = statistics.geometric_mean(gains)
        print(f"Smallest rank: {mean:.2f}x mpibind's, and below it in {smaller}")
    return faulty == smaller == 0


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(not main([Path(name) for name in sys.argv[1:]]))
