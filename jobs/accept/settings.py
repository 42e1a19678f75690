"""What an acceptance run was asked to do. It is stored, so that a resumed run does the same."""

from dataclasses import dataclass, replace

from rankpin.jobs.sweep.points import Method

RETESTS = 2  # further repeats of a figure that looks slow


@dataclass(frozen=True)
class Level:
    burn_seconds: float
    method: Method


_THOROUGH = Method(repeats=3, samples=5, sample_time=0.25, timeout=300)
LEVELS = {
    "quick": Level(2, Method(repeats=1, samples=3, sample_time=0.05, timeout=120)),
    "standard": Level(210, _THOROUGH),
    "burn": Level(3600, _THOROUGH),
}
LINK_MODES = ("nodes", "pairs", "none")


@dataclass(frozen=True)
class AcceptSettings:
    hosts: tuple[str, ...] = ()
    on_slurm: bool = False  # or else the one host is this machine

    # What is measured. These cannot change once there are results.
    level: str = "quick"
    duration: float | None = None  # of the burn, instead of the level's

    # How it is run.
    links: str = "nodes"
    timeout: float | None = None  # for one test, instead of the level's
    queue_timeout: float = 3600
    launcher: str | None = None
    launcher_arguments: tuple[str, ...] = ()
    account: str | None = None
    partition: str | None = None
    directives: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    # What it is judged against.
    gpus_per_node: int | None = None
    site: str | None = None
    topology: str | None = None
    requirements: tuple[str, ...] = ()
    waivers: tuple[str, ...] = ()  # a failure that contains one of these is only noted
    baseline: str | None = None
    tolerance: float | None = None  # a share, instead of one that follows the fleet's spread

    @property
    def burn_seconds(self) -> float:
        return self.duration or LEVELS[self.level].burn_seconds

    @property
    def method(self) -> Method:
        method = LEVELS[self.level].method
        return replace(method, timeout=self.timeout or method.timeout)
