"""Made-up results of nodes with eight H100s, or with none."""

import math
import random
from dataclasses import asdict, replace

from rankpin.jobs.accept.inventory import GpuInventory, Inventory, NicInventory
from rankpin.jobs.accept.results import AcceptFolder, NodeResult, Rate
from rankpin.jobs.accept.settings import RETESTS, AcceptSettings
from rankpin.jobs.accept.verdicts import Criteria, judge
from rankpin.kernels.workloads.gpu_health import GpuHealth

H100 = "NVIDIA H100 80GB HBM3"
ON_EACH_GPU = {"gemm": 700e12, "attention": 600e12, "gpu-bandwidth": 2900e9}


def gpu(index, model=H100, **health):
    sound = GpuHealth(
        f"0000:{0x18 + index:02x}:00.0",
        model=model,
        serial=f"165000000{index}",
        vbios="96.00.74.00.01",
        memory_bytes=80 << 30,
        power_limit_watts=700,
        pcie_lanes=16,
        pcie_max_lanes=16,
        pcie_generation=5,
        pcie_max_generation=5,
        pcie_replays=3,
        ecc_corrected=0,
        ecc_uncorrected=0,
        remapped_rows=0,
        nvlinks=18,
        nvlink_recoveries=0,
        pids=[],
    )
    return GpuInventory(index, model, replace(sound, **health), [], [])


def inventory(gpus=8, model=H100, **changes):
    nics = [NicInventory(f"mlx5_{index}", True, 400, 16) for index in range(8)]
    cards = [gpu(index, model) for index in range(gpus)]
    whole = ("Intel Xeon 8480C", 112, 224, 2, 2 << 40, gpus, nics, "580.159" if gpus else None, [])
    return replace(Inventory(*whole, 112, 2, cards, False, True, True), **changes)


def burn(card, **changes):
    sound = {"checksum": "5eed5eed", "memory_covered": 0.9, "sms": 132, "sms_tested": 132}
    sound |= {"throttled": {"power cap": 1.0}, "hottest_celsius": 71, "other_processes": 0}
    return sound | {"passes": 9, "xids": [], "health": asdict(card.health)} | changes


def sound_figures(gpus, model):
    yield Rate("bandwidth", "", "Intel Xeon 8480C", "112 cores", [400e9])
    if not gpus:
        yield Rate("gemm", "", "Intel Xeon 8480C", "112 cores", [9e12])
    if gpus > 1:
        yield Rate("nccl-allreduce", "", model, model, [460e9])
    for index in range(gpus):
        name = f"GPU {index}"
        yield from (Rate(test, name, model, model, [rate]) for test, rate in ON_EACH_GPU.items())
        for part in (f"host to {name}", f"{name} to host"):
            yield Rate("copy", part, model, part, [50e9])
        for part in (f"{name} to GPU {peer}" for peer in range(gpus) if peer != index):
            yield Rate("peer-copy", part, model, part, [370e9])


def node(host, gpus=8, model=H100, speed=lambda figure: 1, **changes):
    parts = inventory(gpus, model)
    figures = [replace(f, values=[f.value * speed(f)]) for f in sound_figures(gpus, model)]
    burns = {card.health.pci: burn(card) for card in parts.gpus}
    result = NodeResult(host, None, "2026-01-05T09:00:00+00:00", parts, parts, figures, [], burns)
    return replace(result, **changes)


def settings_of(results, **settings):
    return AcceptSettings(
        tuple(each.host for each in results), True, **{"links": "none", **settings}
    )


def judged(results, pairs=(), **settings):
    return judge(Criteria.of(settings_of(results, **settings)), results, pairs)


def save(path, results, **settings):
    folder = AcceptFolder(path)
    folder.create()
    folder.write_settings(settings_of(results, **settings))
    for result in results:
        folder.write_node(result)
    return folder


def simulate(seed, count, slow, gpus, is_slowed=lambda figure: True, lasting=0.0, noise=0.02):
    """A quick run, with its retests, in which the first `slow` nodes are 10% slow.

    Each run of a figure is off by `noise`, and all of its runs together by `lasting`.
    """
    rng = random.Random(seed)

    def measured(figure, runs):
        return [figure.value * math.exp(rng.gauss(0, noise)) for _ in range(runs)]

    def true_node(number):
        def speed(figure):
            slowed = number < slow and is_slowed(figure)
            return math.exp(rng.gauss(0, lasting)) * (0.9 if slowed else 1)

        return node(f"n{number:04}", gpus, speed=speed)

    truth = {each.host: each for each in map(true_node, range(count))}
    results = {
        host: replace(each, figures=[replace(f, values=measured(f, 1)) for f in each.figures])
        for host, each in truth.items()
    }
    while (acceptance := judged(list(results.values()))).suspects:
        for host, test in sorted(acceptance.suspects):
            figures = results[host].figures
            for index, true in enumerate(truth[host].figures):
                if true.test == test:
                    values = figures[index].values + measured(true, RETESTS)
                    figures[index] = replace(true, values=values)
    return acceptance
