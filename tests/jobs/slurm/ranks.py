"""A rank's program that reports what the kernel gave it, and a node for it to be planned on."""

import json
import sys

from rankpin.mapper.node import Core, Gpu, Node, Numa
from rankpin.mapper.topology.live import live_node

REPORT = """
import json, os, sys
kept = ("SLURM_LOCALID", "SLURM_NODEID", "SLURMD", "CUDA", "OMP_", "OMPI_C", "PMI_", "BASH_FUNC_b")
report = {
    "cpus": sorted(os.sched_getaffinity(0)),
    "policy": open("/proc/self/numa_maps").readline().split()[1],
    "arguments": sys.argv[1:],
    "env": {name: os.environ[name] for name in os.environ if name.startswith(kept)},
}
os.write(1, f"report {json.dumps(report)}\\n".encode())
"""
PROGRAM = (sys.executable, "-I", "-S", "-c", REPORT)


def reports(output, *order):
    """In the order of these variables."""
    found = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("report ")]
    return sorted(found, key=lambda report: [report["env"][name] for name in order])


def crossed_node(folder):
    """This machine's first two cores, with two GPUs each; GPU 0 is by the second core.

    Returns its file and the CPUs of ranks 0 and 1, which no launcher would choose by itself.
    """
    first, second = live_node().cores[:2]
    cpus = [second.cpus[0], first.cpus[0]]
    cores = tuple(Core(core.cpus, 0, first.numa, l3) for l3, core in enumerate((first, second)))
    gpus = tuple(
        Gpu(index, f"0000:0{index}:00.0", "nvidia", str(index), frozenset(cores[index < 2].cpus))
        for index in range(4)
    )
    node = Node(cores, (Numa(first.numa, frozenset(first.cpus + second.cpus)),), gpus)
    (path := folder / "node.json").write_text(json.dumps(node.to_json()))
    return path, cpus
