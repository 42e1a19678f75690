"""The tile schedule on the CPU: it covers the product, and it is the kernel's own."""

import dataclasses
import random
import subprocess

import pytest

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.gemm import LAYOUTS, GemmCase
from rankpin.kernels.matmul.call import CHOOSER
from rankpin.kernels.matmul.replay import locate, replay, work_tiles
from rankpin.kernels.runtime.compiler import HEADERS
from tests.kernels.machine_code import H100
from tests.kernels.matmul.paper import problem_for

HOST_HEADER = """
#include <algorithm>
#define RANKPIN_DEVICE
using u32 = unsigned;
using std::max, std::min;
"""
HOST_PROGRAM = r"""
#include <cstdio>
#include "schedule.cuh"
using namespace rankpin::gemm;

template <bool kStreamK>
void walk(const TileSchedule& schedule, int clusters) {
  for (int cluster = 0; cluster < clusters; ++cluster) {
    TileScheduler<kStreamK> scheduler(schedule, cluster, clusters);
    for (WorkTile work; scheduler.next(work);) {
      const TileCoord at = schedule.locate(work.tile);
      printf("%d %d %d %d %d %d\n", cluster, at.matrix, at.row, at.column, work.first_k_tile,
             work.k_tiles);
    }
  }
}

int main() {
  TileSchedule schedule;
  int clusters;
  while (fread(&schedule, sizeof schedule, 1, stdin) && fread(&clusters, 4, 1, stdin)) {
    schedule.stream_k_tiles ? walk<true>(schedule, clusters) : walk<false>(schedule, clusters);
  }
}
"""


def random_choices(count):
    draw = random.Random(0)
    for _ in range(count):
        m, n, k = (8 * draw.randint(1, draw.choice([30, 300])) for _ in "mnk")
        dtype, batch = draw.choice(["bf16", "bf16", "fp64"]), draw.choice([1, 1, 3])
        problem = problem_for(GemmCase(m, n, 4 * k, dtype, draw.choice(LAYOUTS[:2]), batch))
        yield draw.choice(CHOOSER.ranked(problem, H100)[:200]), problem


def test_every_k_tile_of_every_tile_is_covered_once():
    for config, problem in random_choices(40):
        assert replay(config, problem, H100).faults() == [], (config, problem)


@pytest.mark.parametrize(
    "damage",
    [
        lambda first: [],
        lambda first: [first, first],
        lambda first: [first._replace(steps=first.steps - 1)],
        lambda first: [first, first._replace(row=99)],
    ],
    ids=["missing", "twice", "short", "outside"],
)
def test_a_faulty_schedule_is_caught(damage):
    whole = GemmCase(1024, 1024, 1024).replay(H100)
    first, *rest = whole.pieces
    assert len(dataclasses.replace(whole, pieces=[*damage(first), *rest]).faults()) == 1


def test_a_huge_case_is_refused_at_once():
    with pytest.raises(RankpinError, match="at most 500,000"):
        GemmCase(10**6, 10**6, 64).replay(H100)


@pytest.mark.needs("g++")
def test_the_replay_walks_as_the_cuda_source_does(tmp_path):
    (tmp_path / "kernel.cuh").write_text(HOST_HEADER)
    (tmp_path / "schedule.cuh").write_text((HEADERS / "gemm/schedule.cuh").read_text())
    (tmp_path / "walk.cpp").write_text(HOST_PROGRAM)
    subprocess.run(["g++", "-std=c++17", "walk.cpp", "-o", "walk"], cwd=tmp_path, check=True)
    given, expected = b"", []
    for config, problem in random_choices(40):
        schedule, clusters = config.schedule(config.kernel_problem(problem), H100)
        given += bytes(schedule) + clusters.to_bytes(4, "little")
        for cluster in range(clusters):
            for tile, *k_tiles in work_tiles(schedule, cluster, clusters):
                expected.append(" ".join(map(str, (cluster, *locate(schedule, tile), *k_tiles))))
    assert subprocess.check_output(tmp_path / "walk", input=given).decode().splitlines() == expected
