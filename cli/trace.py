"""`rankpin bench --trace`."""

from pathlib import Path
from typing import Any

import typer

from rankpin.cli.kernel_options import duration
from rankpin.cli.output import print_json, print_table, warn
from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import counted, listed
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.runtime.device import ON_PAPER, current_device, has_gpu
from rankpin.kernels.trace import perfetto, picture
from rankpin.kernels.trace.record import record
from rankpin.kernels.trace.timeline import Phase

_MEANINGS = {
    Phase.MULTIPLY: "a consumer has work on the tensor cores",
    Phase.SOFTMAX: "none has, and one computes a softmax",
    Phase.RAMP: "before the first product",
    Phase.STALLS: "every consumer waits for a load",
    Phase.EPILOGUE: "storing a tile, or adding up partial sums",
    Phase.TAIL: "out of work while other SMs finish",
}


def trace(case: Case, path: Path, as_json: bool) -> None:
    image = path.with_suffix(".png")
    if image == path:
        raise RankpinError(f"--trace names a JSON file; the picture goes beside it, as {image}")
    summary = (_record if has_gpu() else _replay)(case, path, image, not as_json)
    if as_json:
        files = {"trace": str(path), "picture": str(image)}
        print_json(formats.OUTPUT.stamp({"label": case.label, **summary, **files}))
    warn(f"saved {path}, for ui.perfetto.dev, and {image}")
    if summary.get("faults"):
        raise typer.Exit(1)


def _record(case: Case, path: Path, image: Path, show: bool) -> dict[str, Any]:
    recording, gpu = record(case), current_device().name
    timeline, title = recording.timeline, f"{case.label} on the {gpu}"
    write_atomically(path, perfetto.of_timeline(timeline, title))
    write_atomically(image, picture.of_timeline(timeline, title))
    shares, seconds = timeline.shares(), timeline.nanoseconds / 1e9
    if truncated := sum(track.is_truncated for track in timeline.tracks):
        warn(
            f"{counted(truncated, 'warpgroup')} ran out of room, and each one's last activity "
            "stands for the rest of its time; trace a smaller case"
        )
    if show:
        print(f"{title}: {recording.kernel}")
        print(
            f"The kernel took {duration(seconds)} at {timeline.gigahertz * 1e3:.0f} MHz, "
            f"and a whole call takes {duration(recording.call_seconds)}."
        )
        rows = [
            (phase.name.lower(), f"{shares[phase]:.1%}", meaning)
            for phase, meaning in _MEANINGS.items()
            if shares[phase] or phase is not Phase.SOFTMAX
        ]
        print_table(("Phase", "SM time", "Meaning"), rows, right=["SM time"])
        print(f"Tracing changed the call's time by {recording.overhead:+.1%}.")
    return {
        "mode": "recorded",
        "gpu": gpu,
        "kernel": recording.kernel,
        "kernel_seconds": seconds,
        "call_seconds": recording.call_seconds,
        "sm_clock_mhz": timeline.gigahertz * 1e3,
        "shares": {phase.name.lower(): shares[phase] for phase in _MEANINGS},
        "overhead": recording.overhead,
        "truncated_tracks": truncated,
    }


def _replay(case: Case, path: Path, image: Path, show: bool) -> dict[str, Any]:
    device = ON_PAPER["sm_90"]
    replay = case.replay(device)
    title = f"{case.label}: {replay.configuration}, replayed for the {device.name}"
    write_atomically(path, perfetto.of_replay(replay, device.sms, title))
    write_atomically(image, picture.of_replay(replay, device.sms, title))
    faults, placed = replay.faults(), list(replay.placed(device.sms))
    steps = max(start + piece.steps for _, start, piece in placed)
    idle = 1 - sum(piece.steps for _, _, piece in placed) / max(1, steps * device.sms)
    busy_sms = len({sm for sm, _, _ in placed})
    if show:
        print(f"{title}\nThere is no GPU here, so nothing was run or timed.")
        tiles = counted(len(replay.required), "tile")
        if faults:
            print(f"Of {tiles}, {len(faults):,} are not covered exactly once: {listed(faults)}")
        else:
            print(
                f"{tiles} in {counted(len(placed), 'piece')}: every step is covered exactly once."
            )
        print(
            f"{busy_sms} of {device.sms} SMs have work, the busiest {counted(steps, 'step')}; "
            f"{idle:.1%} of their time is lost to the tail."
        )
    return {
        "mode": "replayed",
        "gpu": device.name,
        "configuration": replay.configuration,
        "tiles": len(replay.required),
        "pieces": len(placed),
        "busy_sms": busy_sms,
        "shares": {"tail": idle},
        "faults": faults,
    }
