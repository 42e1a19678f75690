"""What the page's plots have in common: their style, their axes and their way into HTML."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from rankpin.common.formatting import printable, shortened

# Okabe and Ito's colours, which stay distinct to the colour-blind, each with a shape of its own.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "osD^vPX"
GREY = "#6b7280"

_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "rankpin",  # the same sweep gives the same page
    "text.parse_math": False,  # a user's $ is a dollar
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "lines.markersize": 4.5,
}


@dataclass(frozen=True)
class Chart:
    caption: str
    svg: Markup


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw inside this, and the user's matplotlibrc has no say."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield


def canvas(width: float = 4.6, height: float = 2.8) -> Axes:
    """Axes of that many inches. Labels and legends spread beyond them."""
    return Figure(figsize=(width, height)).add_axes((0, 0, 1, 1))


def look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def legend_below(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    labels = [shortened(printable(label), 56) for _, label in entries]
    columns = max(1, 60 // (8 + max(map(len, labels))))
    handles = [handle for handle, _ in entries]
    below = (0.5, -0.17)
    axes.legend(handles, labels, loc="upper center", bbox_to_anchor=below, ncols=columns)


def mark(axis: Axis, ticks: Sequence[float], labels: Sequence[str]) -> None:
    axis.set_ticks(ticks, labels)
    axis.set_minor_locator(NullLocator())


def mark_decades(axis: Axis, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 12 else (1, 2, 5) if high / low < 300 else (1,)
    ticks = [tick for power in powers for s in steps if low <= (tick := s * 10.0**power) <= high]
    ticks = ticks[:: len(ticks) // 9 + 1]
    mark(axis, ticks, [f"{tick:,g}" for tick in ticks])


def finish(axes: Axes, caption: str) -> Chart:
    text = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(text, format="svg", bbox_inches="tight", metadata=blank, transparent=True)
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    # In one page, the plots' group names would repeat and their style sheets would spread.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    svg = re.sub(r"<style.*?</style>", "", svg, count=1, flags=re.DOTALL)
    return Chart(caption, Markup(svg))
