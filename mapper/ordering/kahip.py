"""KaHIP's multilevel graph partitioner, through its program `kaffpa`."""

import importlib.util
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rankpin.common.errors import RankpinError
from rankpin.common.programs import failure_of
from rankpin.mapper.ordering.graph import Graph, Ints

_TIMEOUT_SECONDS = 3600
_TOTAL_WEIGHT = 1 << 30  # KaHIP adds weights up in 32 bits
# Up to this many edges, a preconfiguration and how many seeds to try: a few seconds in all.
_EFFORT = {6_000: ("eco", 8), 30_000: ("eco", 3), 80_000: ("eco", 1), np.inf: ("fast", 1)}


def find_kaffpa() -> str | None:
    """The one that KaHIP's wheel installs beside its module, or else one on PATH."""
    spec = importlib.util.find_spec("kahip")
    beside = Path(spec.origin).parent.with_name("bin") if spec and spec.origin else None
    return (beside and shutil.which("kaffpa", path=beside)) or shutil.which("kaffpa")


def partitions(graph: Graph, count: int) -> Iterator[Ints]:
    """A few partitions into `count` parts, whose sizes are only nearly equal."""
    if not (kaffpa := find_kaffpa()):
        raise RankpinError(
            "this traffic is no grid, so ordering it needs KaHIP: pip install 'rankpin[order]',"
            " or put its kaffpa on PATH (spack install kahip)"
        )
    preset, seeds = next(_EFFORT[most] for most in _EFFORT if len(graph.weights) <= 2 * most)
    with tempfile.TemporaryDirectory(prefix="rankpin-order-") as folder:
        source, result = Path(folder, "graph"), Path(folder, "parts")
        source.write_text(as_metis(graph))
        for seed in range(seeds):
            options = [f"--k={count}", f"--preconfiguration={preset}", f"--seed={seed}"]
            argv = [kaffpa, str(source), *options, f"--output_filename={result}"]
            if failure := failure_of(argv, timeout=_TIMEOUT_SECONDS):
                raise RankpinError(f"KaHIP's {kaffpa} {failure}")
            yield np.loadtxt(result, dtype=np.int64)


def as_metis(graph: Graph) -> str:
    """In METIS's graph format, with the weights scaled to whole numbers that KaHIP can add up."""
    scale = min(_TOTAL_WEIGHT / graph.weights.sum(), 1e4 / graph.weights.min())
    weights = np.maximum(1, graph.weights * scale).astype(np.int64)
    numbers = np.column_stack([graph.targets + 1, weights]).ravel()
    bounds = itertools.pairwise((2 * graph.offsets).tolist())
    lines = (" ".join(map(str, numbers[start:stop].tolist())) + "\n" for start, stop in bounds)
    return f"{graph.size} {len(weights) // 2} 1\n" + "".join(lines)
