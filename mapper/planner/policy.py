"""What a placement policy decides. Each name in `request.POLICIES` is a module `NAME_policy`."""

import abc
import importlib
from collections.abc import Collection

from rankpin.mapper.node import Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.node_index import NodeIndex, Share
from rankpin.mapper.planner.resources import usable
from rankpin.mapper.request import Request


class Policy(abc.ABC):
    """A policy module's `POLICY` is a subclass, which need only define `place`."""

    follows_rules = False  # whether notes and explanations may cite the six placement rules
    avoids_locality = False  # whether a remote GPU is intended, and so needs no note

    def __init__(self, request: Request) -> None:
        self.request = request

    def usable(self, node: Node) -> Node:
        return usable(node, self.request)

    @abc.abstractmethod
    def place(self, index: NodeIndex, ranks: int) -> list[Share]:
        """Each rank's CPUs, GPUs and thread count, in rank order."""

    def memory_domains(self, index: NodeIndex, share: Share) -> Collection[int]:
        return index.node.domains_of(share.cpus)

    def finish(self, rank: Rank) -> Rank:
        """A last chance to change a rank's plan, such as its variables."""
        return rank

    def notes(self, index: NodeIndex) -> list[str]:
        return []


def policy_for(request: Request) -> Policy:
    module = importlib.import_module(f"{__package__}.{request.policy}_policy")
    policy: Policy = module.POLICY(request)
    return policy
