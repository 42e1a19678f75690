"""A node, and a process table to stand in for /proc where a launcher cannot be run."""

from dataclasses import dataclass, field

from rankpin.common import procfs
from rankpin.mapper.node import Core, Gpu, Node, Numa


def _domain(numa):
    return frozenset(cpu for core in (2 * numa, 2 * numa + 1) for cpu in (core, core + 8))


# Two packages of two domains of two cores. GPUs 0 to 3 hang from domains 2, 3, 0 and 1.
NODE = Node(
    cores=tuple(Core((c, c + 8), package=c // 4, numa=c // 2, l3=c // 2) for c in range(8)),
    numa=tuple(Numa(numa, _domain(numa), size=1 << 30) for numa in range(4)),
    gpus=tuple(
        Gpu(i, f"0000:{0x41 + 0x20 * i:x}:00.0", "nvidia", str(i), _domain(numa), uuid=f"GPU-{i}f")
        for i, numa in enumerate((2, 3, 0, 1))
    ),
)


def variables(text):
    return dict(word.split("=", 1) for word in text.split())


@dataclass
class Process:
    name: str
    parent: int
    environ: dict[str, str]
    cpus: set[int]
    cmdline: str = ""


@dataclass
class Processes:
    """The last one that was started is the caller."""

    table: dict[int, Process] = field(default_factory=dict)

    def start(self, name, parent=0, adding="", cpus=None, cmdline=""):
        above = self.table.get(parent, Process("", 0, {}, set(range(16))))
        pid = len(self.table) + 1
        environ = above.environ | variables(adding)
        self.table[pid] = Process(name, parent, environ, set(cpus or above.cpus), cmdline)
        return pid

    def install(self, monkeypatch):
        def entry(name, absent):
            return lambda pid, *_: getattr(self.table.get(pid), name, absent)

        def children(pid):
            return [child for child, process in self.table.items() if process.parent == pid]

        monkeypatch.setattr(procfs, "name", entry("name", ""))
        monkeypatch.setattr(procfs, "executable", entry("name", ""))
        monkeypatch.setattr(procfs, "parent", entry("parent", 0))
        monkeypatch.setattr(procfs, "environment", entry("environ", {}))
        monkeypatch.setattr(procfs, "read", entry("cmdline", ""))
        monkeypatch.setattr(procfs, "affinity", lambda pid: self.table[pid or len(self.table)].cpus)
        monkeypatch.setattr(procfs, "children", children)
