"""Time reading a node and planning on it, and how both grow with the node.

    python benchmarks/planning.py [FILE.xml ...]

Without files it takes the site presets, and the exports in ../shared/topologies if that exists.
Exits 1 if a node takes over 100 ms, or ten times the node costs over twenty times as much.
"""

import statistics
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

from rankpin.mapper import RankpinError, load_node, plan
from rankpin.mapper.topology.loading import read_node
from rankpin.mapper.topology.sites import known_sites

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "topologies"
BUDGET = 0.1
MAX_GROWTH = 20

# Packages, domains in each, L3s in each domain, and ranks. An L3 has 8 cores of 2 threads, and
# every second domain has a GPU and a NIC.
GROWTHS = {
    "more packages": ((2, 4, 2, 24), (20, 4, 2, 240)),
    "more domains": ((2, 4, 2, 24), (2, 40, 2, 240)),
    "larger domains": ((2, 4, 2, 24), (2, 4, 20, 240)),
    "a rank on each core": ((2, 4, 2, 128), (20, 4, 2, 1280)),
    "fewer ranks than GPUs": ((2, 4, 2, 3), (20, 4, 2, 30)),
}


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def time_ratio(large, small):
    """In pairs, so that both sides meet the same load."""
    return statistics.median(seconds(large) / seconds(small) for _ in range(15))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def read_and_plan(data, ranks):
    return plan(read_node(data, "benchmark"), ranks=ranks)


def export(packages, domains, l3s):
    """hwloc XML for a regular node."""

    def element(kind, cpus, inside, extra=""):
        bits = sum(1 << cpu for cpu in cpus)
        words = [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)]
        mask = ",".join(f"{word:#010x}" if word else "" for word in reversed(words))
        return f'<object type="{kind}" cpuset="{mask}" {extra}>{"".join(inside)}</object>'

    def divided(kind, cpus, size, inside):
        parts = (cpus[start : start + size] for start in range(0, len(cpus), size))
        return [element(kind, part, inside(part), f'os_index="{part[0]}"') for part in parts]

    def core(cpus):
        return divided("PU", cpus, 1, lambda _: [])

    def domain(cpus):
        index = cpus[0] // len(cpus)
        yield element("NUMANode", cpus, [], f'os_index="{index}" local_memory="{1 << 36}"')
        yield from divided("L3Cache", cpus, 16, lambda l3: divided("Core", l3, 2, core))
        for slot, kind in enumerate(["0302 [10de:2330]", "0207 [15b3:1021]"] * (index % 2)):
            address = f"{index:04x}:00:0{slot}.0"
            yield f'<object type="PCIDev" pci_busid="{address}" pci_type="{kind}"/>'

    def package(cpus):
        return divided("Group", cpus, 16 * l3s, domain)

    cpus = range(packages * domains * l3s * 16)
    machine = element("Machine", cpus, divided("Package", cpus, len(cpus) // packages, package))
    return f'<topology version="2.0">{machine}</topology>'.encode()


def time_nodes(files):
    print(f"{'Node':32}{'Slowest of 1, 6, 8 and all cores':>34}")
    slowest = 0.0
    for file in files:
        try:
            counts = (1, 6, 8, len(load_node(file).cores))
        except RankpinError:
            print(f"{file.name:32}{'refused':>34}")
            continue
        jobs = [partial(read_and_plan, file.read_bytes(), ranks) for ranks in counts]
        taken = max(statistics.median(seconds(job) for _ in range(5)) for job in jobs)
        slowest = max(slowest, taken)
        print(f"{file.name:32}{taken * 1e3:31.1f} ms")
    return slowest <= BUDGET


def time_growth():
    print(f"\n{'Ten times the cores and ranks':32}{'Time':>8}{'Memory':>8}")
    worst = 0.0
    for name, shapes in GROWTHS.items():
        small, large = (partial(read_and_plan, export(*shape), ranks) for *shape, ranks in shapes)
        ratios = time_ratio(large, small), peak_bytes(large) / peak_bytes(small)
        worst = max(worst, *ratios)
        print(f"{name:32}{ratios[0]:7.1f}×{ratios[1]:7.1f}×")
    return worst <= MAX_GROWTH


if __name__ == "__main__":
    chosen = [Path(name) for name in sys.argv[1:]]
    quick = time_nodes(chosen or [*known_sites().values(), *sorted(CORPUS.glob("*.xml"))])
    sys.exit(not (time_growth() and quick))
