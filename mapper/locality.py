"""How near a rank is to a GPU, and when it counts as far. exec, check and lint all ask here."""

from collections.abc import Collection, Iterable

from rankpin.mapper.node import Gpu, Node


def gpu_distance(node: Node, gpu: Gpu, cpus: Iterable[int]) -> str | None:
    """From the nearest of `cpus`: "local" (one NUMA domain), "package", "remote", or unknown."""
    near, ours = ([node.core_of[c] for c in ids if c in node.core_of] for ids in (gpu.cpus, cpus))
    if not near or not ours:
        return None
    if {core.numa for core in near} & {core.numa for core in ours}:
        return "local"
    return "package" if {c.package for c in near} & {c.package for c in ours} else "remote"


def is_far(distances: Collection[str | None], *, local_domain_full: bool) -> bool:
    """Whether a rank is far from its GPUs, given its distance to each. One near GPU is enough.

    Another domain of the same package will do only where the GPU's own has no cores to spare.
    """
    too_far = {"remote"} if local_domain_full else {"remote", "package"}
    return bool(distances) and too_far.issuperset(distances)
