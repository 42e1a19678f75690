"""Benchmark results as the JSON that `bench` prints and saves."""

import dataclasses
import datetime
import importlib.metadata
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rankpin.common import formats
from rankpin.kernels.bench.bench import Result, Timing
from rankpin.kernels.runtime.device import Device


def document(groups: Mapping[str, Sequence[Result]], device: Device, regime: str) -> dict[str, Any]:
    ratios = {
        name: [result.ratio.median for result in results if result.ratio]
        for name, results in groups.items()
    }
    return {
        "format": formats.OUTPUT.version,
        "rankpin": importlib.metadata.version("rankpin"),
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "gpu": device.name,
        "regime": regime,
        "results": [_entry(name, result) for name, results in groups.items() for result in results],
        "groups": {
            name: {"geometric_mean": statistics.geometric_mean(each), "lowest": min(each)}
            for name, each in ratios.items()
            if name and each
        },
    }


def _entry(group: str, result: Result) -> dict[str, Any]:
    case = result.case

    def rates(timing: Timing) -> dict[str, Any]:
        return dataclasses.asdict(timing) | {
            "tflops": case.flops / timing.seconds / 1e12,
            "gigabytes_per_second": case.bytes / timing.seconds / 1e9,
        }

    return {
        "label": case.label,
        "group": group or None,
        "case": vars(case),
        "ours": rates(result.ours),
        "peer": result.peer and rates(result.peer),
        "ratio": result.ratio and dataclasses.asdict(result.ratio),
        "roofline_share": result.roofline_share,
        "telemetry": result.gpu and dataclasses.asdict(result.gpu),
    }
