"""Giving this process its CPUs, its memory policy and its variables."""

import os
import sys

from rankpin.common.errors import RankpinError

PLAN_VARIABLE = "RANKPIN_PLAN"  # the rank's entry of the plan, as JSON
DENIED_VARIABLE = "RANKPIN_DENIED"  # set only where the kernel refused part of it


class Binding:
    """All that binding one rank takes, in types that `marshal` can store."""

    def __init__(
        self,
        cpus: list[int],
        policy: str | None,
        nodes: list[int],
        gpus: list[str],
        lineage: list[str],
        mps: dict[str, str],
        changes: dict[str, str | None],
        in_container: bool,
        strict: bool,
        reports: bool,
        warnings: list[str],
    ) -> None:
        self.cpus = cpus
        self.policy = policy  # a key of mempolicy.MODES, or None to keep the inherited one
        self.nodes = nodes
        self.gpus = gpus  # by names that hold across the node's jobs
        self.lineage = lineage  # as in Assignment
        self.mps = mps  # by such names, CUDA's name for each GPU of the rank's MPS daemon
        self.changes = changes  # to the rank's variables; None unsets
        self.in_container = in_container  # whether the program will start Apptainer
        self.strict = strict
        self.reports = reports  # one rank of a node gives the warnings that hold for all
        self.warnings = warnings


def apply(
    binding: Binding, threads: list[int], environ: dict[str, str]
) -> tuple[dict[str, str | None], list[str]]:
    """Bind these threads (0 is the caller). Returns the variables to change, and the warnings."""
    warnings = list(binding.warnings)
    changes = dict(binding.changes)
    if binding.mps:  # first, so that the daemon does not inherit one rank's CPUs
        from rankpin.mapper.binding import mps

        changes[mps.PIPES_VARIABLE] = mps.join(binding.mps, environ)
    denied: str | None
    if hasattr(os, "sched_setaffinity"):
        for thread in threads:
            _set_affinity(thread, binding.cpus)
        denied = _set_policy(binding)
        advice = "in a container add the SYS_NICE capability, or ask for none with --memory none"
    else:
        denied = f"{sys.platform} cannot bind CPUs or memory, so only variables are set"
        advice = "binding needs Linux"
    if denied and binding.strict:
        raise RankpinError(f"{denied}; {advice}")
    if denied and binding.reports:
        warnings.append(f"{denied}; {advice}")
    changes[DENIED_VARIABLE] = denied
    if binding.in_container:
        from rankpin.mapper.binding.containers import forwarded

        changes |= forwarded(changes, environ)
    return changes, warnings


def _set_affinity(thread: int, cpus: list[int]) -> None:
    try:
        os.sched_setaffinity(thread, cpus)
        granted = os.sched_getaffinity(thread)
    except ProcessLookupError:
        return  # the thread has just ended
    except PermissionError as error:
        raise RankpinError(
            f"this system forbids CPU binding ({error.strerror}); allow sched_setaffinity in"
            " the container's seccomp profile"
        ) from error
    except OSError:
        granted = set()
    # The kernel quietly drops CPUs that are offline or outside the cgroup.
    if refused := sorted(set(cpus) - granted):
        raise RankpinError(
            f"the plan has CPU {refused[0]}, which this job may not use; plan on the live node,"
            " or limit the plan with --cpus"
        )


def _set_policy(binding: Binding) -> str | None:
    """Why the kernel refused the memory policy, if it did."""
    if binding.policy is None:
        return None
    from rankpin.mapper.binding import mempolicy

    try:
        mempolicy.set_policy(binding.policy, binding.nodes)
    except OSError as error:
        return f"the memory policy was denied ({error.strerror}), so only CPUs are bound"
    return None
