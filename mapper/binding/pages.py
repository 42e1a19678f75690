"""A process's memory policy, and the NUMA nodes on which its private pages lie."""

import bisect
import contextlib
import itertools
import mmap
import random
import re
from collections import Counter
from typing import NamedTuple

from rankpin.common import procfs
from rankpin.common.idlist import parse_ids
from rankpin.mapper.binding import mempolicy

# numa_maps walks every page table entry, for tens of milliseconds a GiB, and holds up the
# process's calls of mmap meanwhile. The pages of a larger process are sampled instead.
_COUNTED_KIB = 128 << 10
_SAMPLED_PAGES = 2048
_LEAST_HITS = 128  # which give a node's share to within 9 points, 19 times in 20

# The kernel's words in numa_maps, where they are not the names of mempolicy.MODES.
_POLICY_NAMES = {"prefer": "preferred", "prefer (many)": "preferred-many"}
_MAPPING = re.compile(r"\w+ (prefer \(many\)|weighted interleave|\w+)(?:=[\w|]+)?(?::([\d,-]+))?")
_PRIVATE_RANGE = re.compile(
    r"^(\w+)-(\w+) rw-p \S+ \S+ (?:0 .*|\d+ +/anon_hugepage.*)$", re.MULTILINE
)


class MemoryUse(NamedTuple):
    policy: str | None  # None where the kernel has no NUMA support
    nodes: tuple[int, ...]  # those that the policy names
    pages_kib: tuple[int, ...]  # private memory on each NUMA node, by OS number


def memory_of(pid: int) -> MemoryUse:
    sizes = re.findall(r"(?:RssAnon|HugetlbPages):\s+(\d+)", procfs.read(pid, "status"))
    if (private_kib := sum(map(int, sizes))) > _COUNTED_KIB:
        with contextlib.suppress(OSError):  # a container's seccomp profile may deny move_pages
            hits = _sample_pages(pid)
            if (total := hits.total()) >= _LEAST_HITS:
                kib = Counter({node: private_kib * count // total for node, count in hits.items()})
                return read_numa_maps(_first_mapping(pid))._replace(pages_kib=_by_node(kib))
    return read_numa_maps(procfs.read(pid, "numa_maps"))


def read_numa_maps(text: str) -> MemoryUse:
    """A mapping with no policy of its own shows the process's, so the commonest is taken for it.

    Files' pages are left out: they lie wherever their first reader put them.
    """
    policies: Counter[tuple[str, str]] = Counter()
    pages: Counter[int] = Counter()
    for line in text.splitlines():
        if mapping := _MAPPING.match(line):
            policies[mapping[1], mapping[2] or ""] += 1
        size = re.search(r" kernelpagesize_kB=(\d+)", line)
        if size and " anon=" in line and (" file=" not in line or " huge " in line):
            for node, count in re.findall(r" N(\d+)=(\d+)", line):
                pages[int(node)] += int(count) * int(size[1])
    if not policies:
        return MemoryUse(None, (), ())
    [((policy, listed), _)] = policies.most_common(1)
    return MemoryUse(_POLICY_NAMES.get(policy, policy), parse_ids(listed), _by_node(pages))


def _sample_pages(pid: int) -> Counter[int]:
    """The nodes of pages drawn evenly from the private mappings, where those are resident."""
    found = _PRIVATE_RANGE.findall(procfs.read(pid, "maps"))
    ranges = [range(int(start, 16), int(end, 16), mmap.PAGESIZE) for start, end in found]
    ends = list(itertools.accumulate(map(len, ranges)))
    draw, addresses = random.Random(0), []
    for stratum in range(_SAMPLED_PAGES if ranges else 0):
        # At a random offset, or an interleaved policy could put every sample on one node.
        page = int((stratum + draw.random()) * ends[-1] / _SAMPLED_PAGES)
        which = bisect.bisect_right(ends, page)
        addresses.append(ranges[which][page - ends[which]])
    return Counter(node for node in mempolicy.nodes_of_pages(pid, addresses) if node >= 0)


def _first_mapping(pid: int) -> str:
    """The program's own code. The kernel walks only as many mappings as the read asks for."""
    with open(f"/proc/{pid}/numa_maps", "rb", buffering=0) as file:
        return file.read(128).decode(errors="replace").partition("\n")[0]


def _by_node(kib: Counter[int]) -> tuple[int, ...]:
    return tuple(kib[node] for node in range(max(kib, default=-1) + 1))
