"""Where, when and with what a sweep was measured."""

import contextlib
import os

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted, listed
from rankpin.jobs.report.labels import utc_minute
from rankpin.jobs.report.report import SweepReport


def facts_of(report: SweepReport) -> dict[str, str]:
    records = list(report.records)
    ranks = [rank for record in records for rank in record.ranks]
    times = sorted(utc_minute(each.started) for each in records if each.started)
    gpus = [rank.gpu for rank in ranks if rank.gpu]
    clocks = [gpu.sm_clock_mhz for gpu in gpus if gpu.sm_clock_mhz]
    facts = {
        "First run": times[:1],
        "Last run": times[-1:],
        "Nodes": sorted({rank.host for rank in ranks}),
        "CPUs": _processors(report),
        "GPUs": report.gpu_names,
        "GPU clock": [f"{min(clocks):,.0f} to {max(clocks):,.0f} MHz"] if clocks else [],
        "Throttling": sorted({reason for gpu in gpus for reason in gpu.throttling}),
        "Launcher": sorted({os.path.basename(each.launch[0]) for each in records if each.launch}),
        "Slurm jobs": list(dict.fromkeys(each.job for each in records if each.job)),
        "Implementations": report.implementations,
        **report.software,
    }
    return {name: listed(values, most=8) for name, values in facts.items() if values}


def _processors(report: SweepReport) -> list[str]:
    found = []
    for name in sorted({record.node for record in report.records if record.node}):
        with contextlib.suppress(RankpinError):  # the page says elsewhere that a node is lost
            node = report.sweep.folder.read_node(name)
            cores = counted(len(node.cores), "core")
            found.append(f"{node.cpu_model} ({cores})" if node.cpu_model else cores)
    return list(dict.fromkeys(found))
