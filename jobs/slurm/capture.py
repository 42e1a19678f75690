"""Fetching a compute node's topology from the login node, by a job of a few seconds."""

import shutil
import subprocess
from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.shell import shell_words
from rankpin.jobs.launchers.launcher import RANKPIN, Command
from rankpin.jobs.launchers.supervise import launched
from rankpin.jobs.slurm.batch import Job, options
from rankpin.jobs.slurm.queue import foreign_variables, slurm

# A site's task prolog may print before we do.
_START = "rankpin: topology follows"
_PROBE = f"""
echo '{_START}'
{shell_words(RANKPIN)} topo --json && exit
for lstopo in lstopo-no-graphics lstopo; do
    command -v $lstopo >/dev/null && exec $lstopo --disallowed --of xml -
done
echo "neither this rankpin nor hwloc's lstopo runs on $(hostname)" >&2
exit 1
"""


def default_partition() -> str:
    names = slurm("sinfo", "--noheader", "--format=%P").split()
    for name in names:
        if name.endswith("*"):
            return name.removesuffix("*")
    raise RankpinError(f"Slurm has no default partition; give --partition: {', '.join(names)}")


def capture(partition: str, account: str | None = None, directives: Sequence[str] = ()) -> bytes:
    """A node of `partition` as a whole-node job sees it: rankpin's JSON, or else hwloc's XML.

    This waits for as long as the job is queued. Slurm reports on standard error meanwhile.
    """
    if not shutil.which("salloc"):
        raise RankpinError("salloc is not on PATH; run this on a Slurm cluster's login node")
    job = Job(
        name="rankpin-topo",
        ranks=1,
        account=account,
        partition=partition,
        time="5",
        directives=tuple(directives),
    )
    flags = [word for words in options(job) for word in words]
    # Given to srun itself, --exclusive would also cut the step down to one CPU.
    argv = ("salloc", *flags, "srun", "--cpu-bind=none", "--mpi=none", "/bin/sh", "-c", _PROBE)
    command = Command(argv, dict.fromkeys(foreign_variables()))
    with launched(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as salloc:
        printed, _ = salloc.communicate()
    if salloc.returncode:
        raise RankpinError(
            f"could not capture a node of partition {partition!r}; Slurm gave its reason above"
        )
    return printed.rpartition(f"{_START}\n".encode())[2]
