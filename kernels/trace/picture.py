"""A trace or a replayed schedule as a PNG."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rankpin.kernels.runtime.replay import ScheduleReplay
from rankpin.kernels.trace.timeline import Activity, Phase, Timeline, values_at

_PIXELS, _SAMPLES_PER_PIXEL = 1200, 8
_MOST_LABELS = 1200  # tiles, beyond which their SMs' numbers would not be legible
_PHASE_COLOURS: dict[Any, str] = {
    Phase.MULTIPLY: "#0072b2",
    Phase.SOFTMAX: "#cc79a7",
    Phase.RAMP: "#f0e442",
    Phase.STALLS: "#d55e00",
    Phase.EPILOGUE: "#009e73",
    Phase.TAIL: "#d0d0d0",
}
_ACTIVITY_COLOURS: dict[Any, str] = {
    Activity.LOAD: "#56b4e9",
    Activity.WAIT: "#e69f00",
    Activity.MULTIPLY: "#0072b2",
    Activity.SOFTMAX: "#cc79a7",
    Activity.REDUCE: "#000000",
    Activity.STORE: "#009e73",
}


def of_timeline(timeline: Timeline, title: str) -> bytes:
    """Every SM's phases, above the warpgroups of the SM that finished last."""
    figure = Figure(figsize=(13, 8), layout="constrained")
    whole, one = figure.subplots(2, sharex=True, height_ratios=(5, 1))
    by_sm = timeline.phases_by_sm()
    idle = np.array([0, timeline.nanoseconds]), np.array([Phase.TAIL])
    rows = [by_sm.get(sm, idle) for sm in range(max(timeline.sms, max(by_sm) + 1))]
    _draw(whole, [[row] for row in rows], _PHASE_COLOURS, timeline.nanoseconds)
    whole.set(title=title, ylabel="SM")
    shares = timeline.shares()
    _legend(whole, {f"{p.name.lower()} {shares[p]:.1%}": c for p, c in _PHASE_COLOURS.items()})

    last = max(timeline.tracks, key=lambda track: track.edges[-1]).sm
    tracks = [track for track in timeline.tracks if track.sm == last]
    roles = dict(sorted((track.warpgroup, track.role.name.lower()) for track in tracks))
    lanes = [[(t.edges, t.activities) for t in tracks if t.warpgroup == each] for each in roles]
    _draw(one, lanes, _ACTIVITY_COLOURS, timeline.nanoseconds)
    one.set_yticks(range(len(roles)), roles.values())
    one.set(title=f"SM {last}, the last to finish", xlabel="µs")
    _legend(one, {activity.name.lower(): c for activity, c in _ACTIVITY_COLOURS.items()})
    return _png(figure)


def _draw(axes: Any, rows: list[list[Any]], colours: Mapping[int, str], nanoseconds: float) -> None:
    """A row is a list of edges and values. Spans narrower than a pixel blend by their share."""
    palette = np.array([*(to_rgb(colours[value]) for value in sorted(colours)), to_rgb("white")])
    times = np.linspace(0, nanoseconds, _PIXELS * _SAMPLES_PER_PIXEL, endpoint=False)
    values = [np.max([values_at(times, part, -1) for part in row], axis=0) for row in rows]
    image = palette[np.array(values)].reshape(len(rows), _PIXELS, -1, 3).mean(axis=2)
    extent = (0, nanoseconds / 1e3, len(rows) - 0.5, -0.5)
    axes.imshow(image, aspect="auto", interpolation="nearest", extent=extent)


def _legend(axes: Any, colours: Mapping[str, str]) -> None:
    patches = [Patch(color=colour, label=label) for label, colour in colours.items()]
    axes.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


def of_replay(replay: ScheduleReplay, sms: int, title: str) -> bytes:
    """Which SM ends each tile of the first matrix, beside each SM's pieces in their order."""
    figure = Figure(figsize=(13, 7), layout="constrained")
    figure.suptitle(title)
    tiles, order = figure.subplots(1, 2)
    placed = sorted(replay.placed(sms), key=lambda each: each[2].first)
    style: dict[str, Any] = {"cmap": "turbo", "norm": Normalize(0, sms - 1)}

    owners = {(piece.row, piece.column): sm for sm, _, piece in placed if piece.matrix == 0}
    grid = np.full(np.max([(0, 0), *owners], axis=0) + 1, np.nan)
    for (row, column), sm in owners.items():
        grid[row, column] = sm
        if grid.size <= _MOST_LABELS and grid.shape[1] <= 40:
            colour = "black" if 0.15 < sm / sms < 0.8 else "white"
            tiles.text(column, row, sm, ha="center", va="center", fontsize=6, color=colour)
    figure.colorbar(tiles.imshow(grid, aspect="auto", interpolation="nearest", **style), label="SM")
    tiles.set(title="The SM that ends each tile", xlabel="tile column", ylabel="tile row")

    spans = [(start, start + piece.steps, sm - 0.5, sm + 0.5) for sm, start, piece in placed]
    boxes = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in spans]
    pieces = PolyCollection(boxes, array=[sm for sm, _, _ in placed], **style)
    pieces.set(edgecolor="white", linewidth=0.3)
    order.add_collection(pieces)
    order.set(xlim=(0, max(1, *(span[1] for span in spans))), ylim=(sms - 0.5, -0.5))
    order.set(title="Each SM's tiles, in order", xlabel="steps", ylabel="SM")
    return _png(figure)


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return file.getvalue()
