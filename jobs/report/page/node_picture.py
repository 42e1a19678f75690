"""The node, with the ranks of the point that the report leads with."""

from markupsafe import Markup

from rankpin.common.formatting import printable
from rankpin.jobs.report.page.charts import Chart
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.report.rows import Row
from rankpin.jobs.sweep.records import Record, RecordedBinding
from rankpin.mapper import Node, Plan, Rank, draw
from rankpin.mapper.placement import GpuId, Memory


def node_chart(report: SweepReport) -> Chart | None:
    """Raises RankpinError if the folder has lost the node's description."""
    leading = [ranking.best for ranking in report.contested[:1]]
    drawable = [row for row in report.rows if row.records and row.records[0].node]
    row = max(
        drawable,
        key=lambda row: (row in leading and _interest(row)[0], *_interest(row)),
        default=None,
    )
    if row is None:
        return None
    record = row.records[0]
    node = report.sweep.folder.read_node(str(record.node))
    plan = _plan(record, node)
    ranks = f"as planned for {report.labels.configuration(row.point)}" if plan else "ranks unbound"
    nics = " (records do not say which NIC a rank had)" if plan and node.nics else ""
    return Chart(f"{printable(record.ranks[0].host)}, {ranks}{nics}", Markup(draw(node, plan)))


def _interest(row: Row) -> tuple[bool, bool, int]:
    config = row.point.config
    return config.planner_arguments is not None, row.placement == "auto", config.ranks_per_node


def _plan(record: Record, node: Node) -> Plan | None:
    first = [rank for rank in record.ranks if rank.host == record.ranks[0].host]
    ranks = [_rank(rank.local_rank, rank.planned, node) for rank in first if rank.planned]
    return Plan(tuple(ranks)) if ranks else None


def _rank(number: int, planned: RecordedBinding, node: Node) -> Rank:
    gpus = tuple(GpuId(gpu.index, gpu.pci) for gpu in node.gpus if gpu.pci in planned.gpus)
    memory = Memory(planned.policy or "none", planned.nodes)
    return Rank(number, planned.cpus, planned.threads, memory, gpus)
