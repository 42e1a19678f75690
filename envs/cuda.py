"""Choosing a CUDA release, and refusing an impossible one with the nearest that works."""

from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError, unknown
from rankpin.envs.compatibility import FACTS, Software, numbers
from rankpin.envs.gpus import label

RELEASES: list[str] = list(FACTS["cuda"])
KERNELS_RELEASE: str = FACTS["kernels_cuda"]


@dataclass(frozen=True)
class Needs:
    """Everything that limits the choice of CUDA."""

    compiler: Software
    architectures: tuple[str, ...] = ()
    driver: str | None = None  # the newest CUDA that the driver supports
    machine: str = "x86_64"


def choose(needs: Needs, pin: str | None = None) -> str:
    """The version of CUDA to build with: `pin`, or the nearest to what rankpin's kernels need."""
    if pin is None:
        release = _nearest(KERNELS_RELEASE, needs)
        if release is None:
            raise _refusal(KERNELS_RELEASE, needs)
        return _versions(release)[-1]
    release, version = _resolve(pin)
    # A driver runs the machine code of later releases in its own major version.
    tolerant = replace(needs, driver=needs.driver and f"{numbers(needs.driver)[0]}.99")
    if _obstacle(release, tolerant):
        raise _refusal(release, needs)
    return version


def newest_compiler(release: str, name: str) -> Software:
    return Software(name, str(FACTS["cuda"][release][name]))


def _versions(release: str) -> list[str]:
    return [f"{release}.{patch}" for patch in FACTS["cuda"][release]["patches"]]


def _resolve(pin: str) -> tuple[str, str]:
    """The release and the newest version that match '12', '12.9' or '12.9.0'."""
    known = [(release, version) for release in RELEASES for version in _versions(release)]
    wanted = pin.strip().lower().removeprefix("cuda@")
    matching = [pair for pair in known if f"{pair[1]}.".startswith(f"{wanted}.")]
    if not matching:
        raise RankpinError(unknown("CUDA version", pin, RELEASES))
    return matching[-1]


def _obstacle(release: str, needs: Needs) -> str | None:
    """Why `release` will not do, if it will not."""
    cuda, compiler = numbers(release), needs.compiler
    newest = newest_compiler(release, compiler.name).version
    if numbers(compiler.version)[:1] > numbers(newest):
        return f"CUDA {release} accepts {compiler.name} up to {newest}, not {compiler.version}"
    for architecture in needs.architectures:
        facts = FACTS["architectures"]["nvidia"].get(architecture, {})
        if not numbers(facts.get("first", release)) <= cuda <= numbers(facts.get("last", release)):
            return f"CUDA {release} cannot compile for {label(architecture)}"
    if cuda > numbers(FACTS["last_cuda"].get(needs.machine, release)):
        return f"CUDA {release} does not support {needs.machine}"
    if needs.driver and cuda > numbers(needs.driver):
        return f"the driver supports CUDA up to {needs.driver}, not {release}"
    return None


def _nearest(wanted: str, needs: Needs) -> str | None:
    working = [release for release in reversed(RELEASES) if not _obstacle(release, needs)]
    place = RELEASES.index
    return min(working, key=lambda release: abs(place(release) - place(wanted)), default=None)


def _refusal(wanted: str, needs: Needs) -> RankpinError:
    """Name the nearest pair, changing CUDA if that is enough, else the compiler or the driver."""
    problem, compiler = _obstacle(wanted, needs), needs.compiler
    any_compiler = replace(needs, compiler=Software(compiler.name, "0"))
    for relaxed in (needs, any_compiler, replace(any_compiler, driver=None)):
        release = _nearest(wanted, relaxed)
        if release is None:
            continue
        newest = newest_compiler(release, compiler.name)
        if numbers(compiler.version)[:1] > numbers(newest.version):
            compiler = newest
        driver = "" if relaxed.driver == needs.driver else ", after a driver update"
        return RankpinError(
            f"{problem}; the nearest working pair is {compiler.name} {compiler.version} "
            f"with CUDA {release} (--compiler {compiler} --cuda {release}){driver}"
        )
    gpus = " and ".join(map(label, needs.architectures))
    return RankpinError(
        f"no CUDA release supports {gpus} on {needs.machine}; write an environment for each GPU, "
        "on a node that has it"
    )
