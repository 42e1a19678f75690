import io
import random

import pytest
from rich.console import Console

from rankpin.cli.check_views import screen
from rankpin.jobs.check.verdict import judge
from rankpin.mapper.binding.observe import GpuUse
from tests.jobs.check.samples import GPUS, node, rank, threads


def shown(verdict, width=80, height=24):
    terminal = Console(file=io.StringIO(), width=width, height=height, markup=False)
    terminal.print(screen(verdict, terminal))
    return terminal.file.getvalue().splitlines()


def cluster(nodes, team):
    """Four ranks on each node, each with a GPU and two cores."""
    for index in range(nodes):
        host, ranks = f"nid{index + 1:05}", []
        for local in range(4):
            number = 4 * index + local
            use = (GpuUse(GPUS[local], 0.97, 61 << 30, has_context=True),)
            own = team(number, [2 * local, 2 * local + 1])
            ranks.append(rank(number, own, [local], host=host, gpu_use=use, pages_kib=(9, 1)))
        yield node(*ranks, cores=8, gpus=4, in_use=range(4), host=host)


def test_a_small_job_shows_every_rank():
    lines = shown(
        judge(cluster(1, lambda _, cpus: threads(2, cpus, 0.99) + threads(3, cpus, 0))), 120
    )
    assert lines[0] == "No rank overlaps another or is far from its GPU."
    assert " ".join(lines[-1].split()) == (
        "3 nid00001 6-7 2×99%, 3 idle 0% N0 90% N1 10% a1:00.0 97% 61.0 GiB no plan"
    )


def test_a_thousand_nodes_fold_and_the_worst_problem_leads():
    rng = random.Random(0)

    def team(number, cpus):
        if number == 2502:
            return threads(16, cpus, 0.125, 0.875)
        if number % 400 == 1:
            return threads(3, cpus, 0.66, 0.33)
        return threads(2, cpus, rng.uniform(0.93, 1))

    lines = shown(judge(cluster(1000, team)))
    text = " ".join(" ".join(lines).split())
    assert len(lines) < 24
    assert text.startswith("rank 2502 on nid00626 has 16.0 runnable threads")
    assert "likewise 10 more ranks" in text
    assert "3,989" in text or "1,000 nodes" in text


@pytest.mark.parametrize(("width", "height"), [(80, 24), (60, 16), (200, 50)])
def test_ranks_that_all_differ_still_fit(width, height):
    rng = random.Random(1)

    def team(_, cpus):
        running = rng.random()
        return threads(rng.randint(1, 5), cpus[: rng.randint(1, 2)], running, 1 - running)

    lines = shown(judge(cluster(40, team)), width, height)
    assert len(lines) < height
    assert "runnable threads" in " ".join(lines[:2])
