"""One page with a verdict for each node, which opens offline and can be sent to a vendor."""

import importlib.metadata
from pathlib import Path

from rankpin.common.formatting import listed
from rankpin.jobs.accept import exports
from rankpin.jobs.accept.parts import parts_of
from rankpin.jobs.accept.verdicts import Acceptance
from rankpin.jobs.report.labels import utc_minute
from rankpin.jobs.report.page.template import fill

MOST_IN_FULL = 100  # nodes with every figure, those that did not pass first
MOST_PAIRS = 40


def to_html(acceptance: Acceptance) -> str:
    order = ("fail", "untested", "pass")
    nodes = sorted(acceptance.nodes, key=lambda node: order.index(node.verdict))
    times = sorted(filter(None, (node.result.started for node in nodes)))
    return fill(
        Path(__file__).with_name("accept.html.j2"),
        acceptance=acceptance,
        nodes=nodes,
        most_in_full=MOST_IN_FULL,
        started=times[0] if times else None,
        version=importlib.metadata.version("rankpin"),
        exports=exports,
        parts_of=parts_of,
        listed=listed,
        utc_minute=utc_minute,
        links=exports.links_table(acceptance).first(MOST_PAIRS),
        has_gpus=any(node.result.before and node.result.before.gpus for node in nodes),
    )
