"""One rank's rate against arithmetic intensity, under the ceilings that were measured."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rankpin.common.formatting import counted, percent, prefixed, quantity
from rankpin.common.grouping import grouped
from rankpin.jobs.report.page import charts
from rankpin.jobs.report.roofline import Roofline, call_seconds, least_seconds
from rankpin.jobs.report.rows import Row
from rankpin.kernels.workloads.metric import Ceilings, Metric

_MOST_MARKS = 300  # of each kind
_ABOVE_PEAK = 1.1  # a cache can beat the memory's slope, but nothing beats the peak


def roofline_chart(roofline: Roofline) -> charts.Chart:
    ceilings, rows = roofline.ceilings, roofline.rows
    peak, memory = ceilings.flops_per_second, ceilings.bytes_per_second
    divisor, unit = prefixed(peak, "flop/s")
    axes = charts.canvas()
    span = [*map(_intensity, rows), peak / memory]
    left, right = min(span) / 3, max(span) * 3
    roof = f"{quantity(peak, 'flop/s')}, memory {quantity(memory, 'B/s')}"
    corners = [left, peak / memory, right]
    (line,) = axes.plot(corners, [min(peak, x * memory) / divisor for x in corners], "k")
    entries = [(line, roof)]
    if link := ceilings.link_bytes_per_second:
        line = _draw_fed_roof(axes, ceilings, left, right, divisor)
        entries.append((line, f"with copies at {quantity(link, 'B/s')}"))
    kinds = grouped(rows, lambda row: row.point.workload.kind)
    if len({row.placement for row in rows}) > 1:
        kinds = grouped(rows, lambda row: f"{row.point.workload.kind}, {row.placement}")
    for index, (name, members) in enumerate(list(kinds.items())[:14]):
        marks = members[:: len(members) // _MOST_MARKS + 1]
        rates = [_rate(row) / divisor for row in marks]
        places = [_intensity(row) for row in marks]
        (line,) = axes.plot(places, rates, linestyle="", alpha=0.8, **charts.look(index))
        entries.append((line, name))
    reached = [*map(_rate, rows), peak]
    bottom, top = min(*reached, left * memory) / divisor / 2, max(reached) / divisor * 2
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top))
    axes.set(xlabel="flops per byte", ylabel=f"{unit} of one rank")
    charts.mark_decades(axes.xaxis, left, right)
    charts.mark_decades(axes.yaxis, bottom, top)
    charts.legend_below(axes, entries)
    return charts.finish(axes, _caption(roofline))


def _draw_fed_roof(
    axes: Axes, ceilings: Ceilings, left: float, right: float, divisor: float
) -> Line2D:
    """For work whose every byte also crosses the link between host and GPU."""
    places = [left * (right / left) ** (step / 40) for step in range(41)]
    calls = [Metric("flop/s", True, flops=x, bytes=1, link_bytes=1) for x in places]
    rates = [call.flops / least_seconds(call, ceilings) / divisor for call in calls]
    return axes.plot(places, rates, "--", color=charts.GREY)[0]


def _intensity(row: Row) -> float:
    return row.metric.flops / row.metric.bytes


def _rate(row: Row) -> float:
    return row.metric.flops / call_seconds(row, row.figure)


def _caption(roofline: Roofline) -> str:
    first = roofline.rows[0]
    config = first.point.config
    share = f"{counted(config.ranks_per_node, 'rank')} a node"
    threads = f" of {counted(config.threads, 'thread')}" if config.threads else ""
    nearest = max(
        least_seconds(row.metric, roofline.ceilings) / call_seconds(row, row.figure)
        for row in roofline.rows
    )
    hardware = f"{first.device.upper()}, {first.parameters.get('dtype')}, {share}{threads}"
    if max(map(_rate, roofline.rows)) > _ABOVE_PEAK * roofline.ceilings.flops_per_second:
        return f"{hardware}: above the roof, which was therefore measured too low"
    return f"{hardware}: at best {percent(nearest)} of the roof"
