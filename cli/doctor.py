"""`rankpin doctor`."""

import dataclasses

import typer

from rankpin.cli.output import JsonFlag, print_json, print_table
from rankpin.common import formats
from rankpin.jobs.doctor import binding, config, hardware, launching

_EXAMINATIONS = (
    config.examine,
    hardware.examine_node,
    binding.examine,
    launching.examine_slurm,
    launching.examine_mpi,
    hardware.examine_cuda,
)


def command(json: JsonFlag = False) -> None:
    """Show what this site offers, with the fix for each problem; exit 1 if there is one.

    Example: rankpin doctor
    """
    found = [diagnosis for examine in _EXAMINATIONS for diagnosis in examine()]
    ok = all(diagnosis.status != "problem" for diagnosis in found)
    if json:
        print_json(
            {
                "format": formats.OUTPUT.version,
                "ok": ok,
                "checks": list(map(dataclasses.asdict, found)),
            }
        )
    else:
        rows = [(d.subject, d.status, d.detail + (d.fix and f"\nFix: {d.fix}")) for d in found]
        print_table(("Subject", "Status", "Detail"), rows)
    raise typer.Exit(int(not ok))
