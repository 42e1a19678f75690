"""What launchers need to start ranks in a rank order."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from rankpin.common.errors import RankpinError, warn
from rankpin.common.files import cache_directory, write_atomically
from rankpin.common.formatting import counted
from rankpin.mapper.binding import reordered
from rankpin.mapper.binding.local_rank import LauncherEnv
from rankpin.mapper.ordering.rank_order import RankOrder

# In bash, with each rank's node in the array `nodes`. SLURM_HOSTFILE would reach the ranks too.
SRUN_HOSTS = 'mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")'
SRUN_NODELIST = '--nodelist=<(for node in "${nodes[@]}"; do echo "${hosts[node]}"; done)'
SRUN_ARBITRARY = "--distribution=arbitrary"


def local_ranks_variable(order: RankOrder, launcher: LauncherEnv) -> dict[str, str]:
    table = reordered.table_of(launcher.name, list(map(len, order.nodes)), order.places)
    if len(table) > reordered.MAX_LENGTH:
        _warn_of_size(order.ranks)
        return {}
    return {reordered.VARIABLE: table}


@functools.cache
def _warn_of_size(ranks: int) -> None:
    warn(f"{ranks:,} ranks get their nodes, but are too many to be ordered inside them")


def node_of_each_rank(order: RankOrder) -> list[int]:
    return [node for node, _ in order.places]


def enough_hosts(order: RankOrder, hosts: Sequence[str]) -> Sequence[str]:
    if len(hosts) < len(order.nodes):
        raise RankpinError(
            f"the rank order is for {len(order.nodes)} nodes, but {counted(len(hosts), 'host')} can"
            " be named; start inside an allocation, or pass a host file with --launcher-arg"
        )
    return hosts[: len(order.nodes)]


def host_file(order: RankOrder, hosts: Sequence[str]) -> str:
    """A file with a line for each rank, which names its host."""
    hosts = enough_hosts(order, hosts)
    return kept_file(hosts[node] for node in node_of_each_rank(order))


def kept_file(lines: Iterable[str]) -> str:
    """In the cache, and named after its content, so that a command from --dry-run can be run."""
    text = "".join(f"{line}\n" for line in lines)
    if not (folder := cache_directory("launches")):
        raise RankpinError("there is nowhere to write the host file; set RANKPIN_CACHE to a folder")
    file = Path(folder, hashlib.sha256(text.encode()).hexdigest()[:16]).absolute()
    if not file.exists():
        write_atomically(file, text)
    return str(file)
