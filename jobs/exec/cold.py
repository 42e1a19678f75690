"""What `rankpin exec` does when its binding is not cached."""

import sys
from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.mapper.binding.allocation import Allocation
from rankpin.mapper.binding.apply import Binding
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.decide import NodeBindings, keep
from rankpin.mapper.binding.local_rank import LocalRank
from rankpin.mapper.request import Request


def code() -> list[str]:
    """The folders of the code that planned, whose times change with any upgrade or checkout."""
    packages = [module for name, module in sys.modules.items() if name.startswith("rankpin.")]
    return [folder for package in packages for folder in vars(package).get("__path__", ())]


def plan_bindings(
    args: ExecArgs,
    typed: Request,
    program: Sequence[str],
    local: LocalRank,
    allocation: Allocation,
    environ: dict[str, str],
) -> list[Binding]:
    """This rank's binding, or one for each slot.

    `typed` is the request without configured defaults. `program` starts with the executable's path.
    """
    earlier = assignment(environ)
    if earlier and earlier.is_for(local) and local.size > 1:
        alike = list(earlier.options) in (typed.to_arguments(), args.request.to_arguments())
        if typed.to_arguments() and not alike:
            raise RankpinError(
                "this rank was already bound by rankpin, with other flags; drop the second"
                " `rankpin exec`, and give its flags to the first"
            )
        return [keep(earlier, strict=args.strict, program=program)]
    if args.slots:
        local = LocalRank(local.launcher, 0, args.slots, daemon=0)
    node = args.node(environ)
    try:
        planned = NodeBindings(node, args.request, local, allocation, environ, args.strict, program)
    except RankpinError as error:
        if not args.slots:
            raise
        raise RankpinError(f"--slots {args.slots} plans as -n {args.slots}: {error}") from error
    return [
        planned.binding(index) for index in (range(args.slots) if args.slots else [local.index])
    ]
