"""What `rankpin exec` does when its binding is not cached: plan, and keep the result."""

import sys

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.mapper.binding.allocation import Allocation
from rankpin.mapper.binding.apply import Binding
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.decide import decide
from rankpin.mapper.binding.local_rank import LocalRank
from rankpin.mapper.binding.program import request_for


def code() -> list[str]:
    """The folders of the code that planned, whose times change with any upgrade or checkout."""
    packages = [module for name, module in sys.modules.items() if name.startswith("rankpin.")]
    return [folder for package in packages for folder in vars(package).get("__path__", ())]


def plan_binding(
    args: ExecArgs, path: str, local: LocalRank, allocation: Allocation, environ: dict[str, str]
) -> Binding:
    if local.size > 1 and (earlier := assignment(environ)) and earlier.is_for(local):
        raise RankpinError("this rank was already bound by rankpin; drop the second `rankpin exec`")
    request = request_for(args.request, path)
    return decide(args.node(environ), request, local, allocation, environ, strict=args.strict)
