"""Compare `rankpin order` with Scotch, METIS and KaHIP: traffic between nodes, time and memory.

    python benchmarks/rank_order.py [--scale] [FILE.mtx:RANKS_PER_NODE ...]

Needs Scotch's scotch_gmap and the `order` extra; gpmetis is used if it is installed. Files, such
as recordings, are added to the generated inputs; Scotch's target needs an even number of ranks on a
node, 4 or more. --scale adds 32,768 ranks and ten times as many.
Exits 1 if a target is missed. Times are CPU seconds of the whole command.

Each peer must fill every node exactly: Scotch runs with -b0, and KaHIP's eco with --enforce_balance
if that ends within 15 s. What is still overfull is marked *, and gets rankpin's rebalancing but
none of its refinement.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.tri import Triangulation

from rankpin.common.programs import output_of
from rankpin.mapper.ordering import kahip
from rankpin.mapper.ordering.balance import rebalance
from rankpin.mapper.ordering.graph import Graph, ranges
from rankpin.mapper.ordering.grid import Grid
from rankpin.mapper.ordering.matrix_market import read_traffic

RANDOM = np.random.default_rng(0)
# A child's peak memory starts at its parent's, so a small process stands between.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3, file=sys.stderr)
"""


def shuffled(graph):
    names = RANDOM.permutation(graph.size)
    return Graph.of(graph.size, names[graph.sources], names[graph.targets], graph.weights)


def stencil(*shape, periodic=False, holes=0.0):
    """With `holes`, that share of the edges is missing, so that it is no longer a grid."""
    graph = Grid(shape, (periodic,) * len(shape), (1,) * len(shape)).graph()
    kept = (graph.sources < graph.targets) & (RANDOM.random(len(graph.sources)) >= holes)
    return shuffled(graph.keeping(kept))


def triangulation(ranks):
    """A Delaunay mesh of the plane, refined towards one corner, with unequal messages."""
    edges = Triangulation(*RANDOM.random((2, ranks)) ** 2).edges.astype(np.int64)
    return Graph.of(ranks, *edges.T, RANDOM.integers(1, 100, len(edges)).astype(float))


def cloud(ranks):
    """Points in a cube, each exchanging with about twelve around it, and more with nearer ones."""
    side = round((ranks / 2.9) ** (1 / 3))
    points = RANDOM.random((ranks, 3)) * side
    strides = np.array([(side + 2) ** 2, side + 2, 1])
    cells = points.astype(np.int64) @ strides
    by_cell, pairs = np.argsort(cells), []
    for step in itertools.product((-1, 0, 1), repeat=3):
        low, high = (np.searchsorted(cells[by_cell], cells + strides @ step + i) for i in (0, 1))
        pairs.append([np.repeat(np.arange(ranks), high - low), by_cell[ranges(low, high)]])
    one, other = np.concatenate(pairs, axis=1)
    overlap = 1 - np.linalg.norm(points[one] - points[other], axis=1)
    return Graph.of(ranks, one, other, np.ceil(50 * overlap))


def measured(*argv):
    """Standard output, CPU seconds and peak megabytes, with those of the command's children."""
    done = subprocess.run([sys.executable, "-c", METER, *map(str, argv)], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, *map(float, done.stderr.split()[-2:])


def by_rankpin(graph, per_node):
    once = graph.keeping(graph.sources < graph.targets)
    header = "%%MatrixMarket matrix coordinate integer general\n"
    header += f"{graph.size} {graph.size} {len(once.weights)}"
    table = np.column_stack([once.sources + 1, once.targets + 1, once.weights])
    np.savetxt("traffic.mtx", table, "%d", header=header, comments="")
    flags = ["--ranks-per-node", per_node, "--topology", "package:2 core:64 pu:1", "--json"]
    argv = [sys.executable, "-m", "rankpin.cli", "order", "--traffic", "traffic.mtx", *flags]
    output, seconds, megabytes = measured(*argv)
    return np.argsort(np.ravel(json.loads(output)["nodes"])) // per_node, seconds, megabytes


def by_scotch(graph, per_node):
    rows = [line.split() for line in kahip.as_metis(graph).splitlines()[1:]]
    lines = [
        [len(row) // 2, *(f"{w} {v}" for v, w in zip(row[::2], row[1::2], strict=True))]
        for row in rows
    ]
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
    Path("graph.grf").write_text(f"0\n{graph.size} {len(graph.weights)}\n1 010\n{text}")
    Path("target").write_text(f"tleaf 3 {graph.size // per_node} 100 2 10 {per_node // 2} 1\n")
    seconds = measured("scotch_gmap", "-Cd", "-b0", "graph.grf", "target", "map")[1]
    return np.loadtxt("map", dtype=np.int64, skiprows=1)[:, 1] // per_node, seconds


def by_others(graph, nodes):
    Path("graph").write_text(kahip.as_metis(graph))
    if shutil.which("gpmetis"):
        measured("gpmetis", "-ptype=rb", "graph", nodes)
        yield "METIS", np.loadtxt(f"graph.part.{nodes}", dtype=np.int64)
    kaffpa = [kahip.find_kaffpa(), "graph", f"--k={nodes}", "--preconfiguration=eco"]
    kaffpa.append("--output_filename=parts")
    exactly = [*kaffpa, "--imbalance=0", "--enforce_balance"]
    if graph.size > 4096 or output_of(exactly, timeout=15) is None:  # it can take many minutes
        measured(*kaffpa)
    yield "KaHIP", np.loadtxt("parts", dtype=np.int64)


def compare(name, graph, per_node):
    sizes = np.full(graph.size // per_node, per_node)
    ours, seconds, megabytes = by_rankpin(graph, per_node)
    scotch, scotch_seconds = by_scotch(graph, per_node)
    cuts, shown = {}, []
    for peer, parts in [("Scotch", scotch), *by_others(graph, len(sizes))]:
        cuts[peer] = graph.cut(rebalance(graph, parts, sizes))
        mark = "*" if np.bincount(parts).max() > per_node else ""
        shown.append(f"{peer} {cuts[peer] / graph.cut(ours):.3f}{mark}")
    block = graph.cut(np.arange(graph.size) // per_node) / graph.cut(ours)
    print(f"{name}, {per_node} a node: traffic over ours: block {block:.2f}, {', '.join(shown)};")
    print(f"    {seconds:.2f} s and {megabytes:.0f} MB; Scotch {scotch_seconds:.2f} s", flush=True)
    good = graph.cut(ours) <= min(cuts["Scotch"], 1.02 * min(cuts.values()))
    return good and (
        graph.size != 32_768 or (seconds < scotch_seconds and megabytes < 1000)
    ), seconds


def quality():
    yield compare("Shuffled 12³ stencil", stencil(12, 12, 12), 48)[0]
    yield compare("Shuffled 16³ stencil", stencil(16, 16, 16), 64)[0]
    yield compare("Shuffled periodic 14×10×6", stencil(14, 10, 6, periodic=True), 24)[0]
    yield compare("16³ with 5% holes", stencil(16, 16, 16, holes=0.05), 64)[0]
    for ranks, per_node in ((512, 8), (1024, 32), (4096, 8), (4096, 128)):
        yield compare(f"Triangulation of {ranks}", triangulation(ranks), per_node)[0]
        yield compare(f"Cloud of {ranks}", cloud(ranks), per_node)[0]


def scale():
    for name, small, large in (
        ("Shuffled stencil", stencil(32, 32, 32), stencil(80, 64, 64)),
        ("Cloud", cloud(32_768), cloud(327_680)),
    ):
        good, seconds = compare(f"{name} of 32,768", small, 128)
        _, longer, megabytes = by_rankpin(large, 128)
        print(f"    ten times the ranks: {longer / seconds:.1f}× the time, {megabytes:.0f} MB")
        yield good and longer < 15 * seconds


def main(arguments):
    files = [each.rpartition(":") for each in arguments if each != "--scale"]
    given = [(name, read_traffic(Path(name)), int(per_node)) for name, _, per_node in files]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = [compare(*each)[0] for each in given]
        if "--scale" in arguments:
            results += scale()
        results += quality()
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
