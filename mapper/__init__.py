"""Read a node, plan where its ranks go, and bind them there.

>>> from rankpin.mapper import load_node, plan
>>> plan(load_node(site="lumi-g"), ranks=8).ranks[0].cpus
(49, 50, 51, 52, 53, 54, 55)
"""

# `rankpin exec` passes through this package on every rank, so names are imported on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from rankpin.common.errors import RankpinError
    from rankpin.mapper.binding.bind import bind
    from rankpin.mapper.drawing.picture import draw
    from rankpin.mapper.node import Core, Gpu, Nic, Node, Numa
    from rankpin.mapper.placement import GpuId, Memory, Plan, Rank
    from rankpin.mapper.planner.planning import plan
    from rankpin.mapper.request import Group, PlanOptions, Request
    from rankpin.mapper.topology.loading import load_node

__all__ = [
    "Core",
    "Gpu",
    "GpuId",
    "Group",
    "Memory",
    "Nic",
    "Node",
    "Numa",
    "Plan",
    "PlanOptions",
    "Rank",
    "RankpinError",
    "Request",
    "bind",
    "draw",
    "load_node",
    "plan",
]

_MODULES = {
    **dict.fromkeys(("Core", "Gpu", "Nic", "Node", "Numa"), "rankpin.mapper.node"),
    **dict.fromkeys(("GpuId", "Memory", "Plan", "Rank"), "rankpin.mapper.placement"),
    **dict.fromkeys(("Group", "PlanOptions", "Request"), "rankpin.mapper.request"),
    "RankpinError": "rankpin.common.errors",
    "bind": "rankpin.mapper.binding.bind",
    "draw": "rankpin.mapper.drawing.picture",
    "load_node": "rankpin.mapper.topology.loading",
    "plan": "rankpin.mapper.planner.planning",
}

if not TYPE_CHECKING:  # or type checkers would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], fromlist=[name]), name)

    def __dir__() -> list[str]:
        return __all__
