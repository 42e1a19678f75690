"""What sampling costs, in CPU time for each rank as a share of one core. Exits 1 past 1%.

Run from the checkout: python -m benchmarks.watch_cost

Each rank has 64 threads and 1 GiB in small pages, and sleeps: the cost does not depend on its work.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from rankpin.cli.output import print_table
from rankpin.common import procfs
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.ranks import ranks_of_processes
from rankpin.jobs.check.watch import NodeWatch
from rankpin.mapper import load_node

LIMIT = 0.01
RANKS = 4
SECONDS = 10

_RANK = """
import mmap, sys, threading
memory = mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
memory.madvise(mmap.MADV_NOHUGEPAGE)
memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
for _ in range(63):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def rank(*before: str) -> Iterator[int]:
    argv, pipe = [*before, sys.executable, "-c", _RANK], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as process:
        assert process.stdout is not None
        process.stdout.readline()
        yield process.pid


def watching() -> float:
    """All that a node's step does in a watch once it has started, with a report each second."""
    node = load_node()
    with contextlib.ExitStack() as stack:
        pids = [stack.enter_context(rank()) for _ in range(RANKS)]
        before = time.process_time()
        watch = NodeWatch(ranks_of_processes(pids), node, ignored=())
        for latest in watch.run(SECONDS):
            NodeReport("here", ranks=tuple(latest)).encode()
        assert all(seen.observed and sum(seen.pages_kib) > 1 << 20 for seen in watch.summary())
        return (time.process_time() - before) / SECONDS / RANKS


def beside_a_rank() -> float:
    """The sampler of `run --check`, from its start."""
    module = "rankpin.jobs.check.sampled_exec"
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, rank(sys.executable, "-m", module, folder, "--"):
        time.sleep(3 * SECONDS)
        [sampler] = [pid for pid in procfs.processes() if folder in procfs.read(pid, "cmdline")]
        nanoseconds = int(procfs.read(sampler, "schedstat").split()[0])
        return nanoseconds / 1e9 / (time.monotonic() - start)


def start_up() -> float:
    """Seconds of CPU time that a node's step takes to import and to read the node."""
    code = "import rankpin.jobs.check.job_step as step; step.whole_node(None)"
    pid = os.posix_spawn(sys.executable, [sys.executable, "-c", code], os.environ)
    usage = os.wait4(pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    shares = {
        f"check --watch {SECONDS}s": watching(),
        f"run --check, over {3 * SECONDS} s": beside_a_rank(),
    }
    rows = [(name, f"{share:.2%}") for name, share in shares.items()]
    print_table(("Sampling", "Of a core, for each rank"), rows)
    print(f"Starting the step takes {start_up():.2f} s of CPU time, once on each node.")
    return int(max(shares.values()) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
