"""The lines of a job script that apply a rank order, or record the traffic."""

import textwrap
from collections.abc import Iterator

from rankpin.common.shell import shell_words
from rankpin.jobs.launchers import ordering, srun
from rankpin.jobs.shape import JobShape
from rankpin.jobs.traffic.recording import NOTHING_RECORDED
from rankpin.mapper.binding import reordered

# For a rank's own shell. Without a table, the ranks keep Slurm's local ids.
LOCAL_RANK_LINES = (
    f"read -d '' -ra table <<<\"${{{reordered.VARIABLE}##*:}}\"",
    "local rank=${table[SLURM_PROCID]:-$SLURM_LOCALID}",
)
LOCAL_RANK = "${rank%/*}"


def order_lines(shape: JobShape) -> Iterator[str]:
    """The order is written out, so that the job does not depend on its file."""
    if order := shape.order_across_nodes:
        yield "# The node of each world rank."
        yield from _wrapped(f"nodes=({' '.join(map(str, ordering.node_of_each_rank(order)))})")
        yield ordering.SRUN_HOSTS
    if shape.order:
        for name, table in ordering.local_ranks_variable(shape.order, srun.Srun.env).items():
            yield "# Each one's local rank. Slurm would number a node's ranks in ascending order."
            yield from _wrapped(f"export {name}='{table}'")
        yield ""


def order_flags(shape: JobShape) -> list[str]:
    return (
        [f"{ordering.SRUN_ARBITRARY} {ordering.SRUN_NODELIST}"] if shape.order_across_nodes else []
    )


def around_recording(step: str, draft: str, file: str) -> list[str]:
    """`step`, and then keeping what it recorded. The names are words of bash."""
    complaint = shell_words(["echo", f"rankpin: error: {NOTHING_RECORDED}"])
    return [
        f"rm -f {draft}",
        step,
        "status=$?",
        f"if ! mv {draft} {file} 2>/dev/null; then",
        f"    {complaint} >&2",
        "    [ $status -ne 0 ] || status=2",
        "fi",
        "exit $status",
    ]


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, 96, subsequent_indent="    ")
