"""Puts one launch to every rule. What rests on a guess is advice, and names the guess."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.ranks import PredictedRank, predict
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.tasks import slurm_outcome
from rankpin.jobs.lint.rules import cpus, gpu_choice, gpu_isolation, steps, threads
from rankpin.jobs.lint.rules.verdicts import Assumption, Mistake, Unevaluated, Verdict

# These judge which CPUs a rank has, not how many.
_LOCATION_RULES = ("far-gpu", "far-memory", "overlap", "unusable-cpus", "split-rank")


def check_launch(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    """A mistake stands only if it is one under every setting of Slurm that is not known."""
    verdicts = list(_verdicts(step, ranks))
    standing = _mistaken_rules(verdicts)
    cleared: dict[str, str] = {}
    for condition, other in _alternatives(step) if standing else ():
        for rule in standing - _mistaken_rules(_verdicts(other, predict(other))):
            cleared.setdefault(rule, condition)
    for verdict in verdicts:
        if isinstance(verdict, Mistake) and verdict.rule in cleared:
            yield verdict.unless(cleared[verdict.rule])
        else:
            yield verdict
    yield from _assumptions(step, ranks)
    yield from _unknowns(step, ranks)


def _alternatives(step: JobStep) -> Iterator[tuple[str, JobStep]]:
    """The step under other settings, where Slurm would start it and place it otherwise."""
    seen = {slurm_outcome(step)}
    for condition, machine in step.machine.alternatives():
        other = replace(step, job=replace(step.job, machine=machine))
        outcome = slurm_outcome(other)
        if outcome not in seen and (other.allocation or not step.allocation):
            seen.add(outcome)
            yield condition, other


def _mistaken_rules(verdicts: Iterable[Verdict]) -> set[str]:
    return {verdict.rule for verdict in verdicts if isinstance(verdict, Mistake)}


def _verdicts(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    for verdict in _rules(step, ranks):
        if isinstance(verdict, Mistake) and (doubt := _doubt(step, ranks, verdict.rule)):
            yield verdict.unless(doubt)
        else:
            yield verdict


def _rules(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    yield from steps.check_list(step, ranks)
    is_helper = ranks and all(rank.program.is_utility and not rank.rebound for rank in ranks)
    if is_helper and not step.cpu_list[0]:
        return
    yield from steps.check_cpu_count(step, ranks)
    yield from gpu_isolation.check_isolation(step, ranks)
    yield from threads.check_threads(step, ranks)
    if all(rank.program.exec_arguments for rank in ranks):
        return
    yield from gpu_choice.check_choice(step, ranks)
    if step.machine.node and all(rank.cpus is not None for rank in ranks):
        yield from cpus.check_cpus(step, step.machine.node, ranks)


def _doubt(step: JobStep, ranks: Sequence[PredictedRank], rule: str) -> str:
    """What would make a mistake under `rule` none; empty if nothing would."""
    located = rule in _LOCATION_RULES
    if not located and rule not in ("threads", "gpu-choice"):
        return ""
    if wrapper := _wrapper(ranks):
        return f"{wrapper} changes that"
    if step.line.hidden and step.call.argv[-len(step.program) - 1] is step.line.hidden[-1]:
        return f"{_spelling(step)} changes that"
    if rule == "far-gpu" and step.machine.node and step.gpus != step.machine.node.gpus:
        return "Slurm gives it other GPUs of the node"
    listed = step.cpu_list[0] or any(rank.rebound for rank in ranks)
    if located and listed and step.machine.guessed_numbering:
        return "the node numbers its CPUs otherwise"
    if listed or rule == "gpu-choice":
        return ""
    if step.dialect.assumption(step.options) and (located or "core" not in step.binding):
        return "this is another MPI, or the site changed its defaults"
    if located and step.job.may_share_nodes:
        return "the job is given another part of the node"
    return ""


def _assumptions(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Assumption]:
    if not any(rank.cpus for rank in ranks) or ranks[0].program.is_utility:
        return
    slurm, position = step.machine.slurm, step.position
    if step.machine.guessed_numbering:
        yield Assumption(position, "the usual numbering of CPUs; --topology gives the real one")
    if step.cpu_list[0] or any(rank.rebound for rank in ranks):
        return
    if step.job.may_share_nodes:
        yield Assumption(position, "an empty node, though the job may share one and get other CPUs")
    elif step.job.presumed_whole:
        yield Assumption(position, "whole nodes, since the launch needs more CPUs than were asked")
    elif not step.job.is_described:
        yield Assumption(position, "whole nodes; --sbatch gives the job's options")
    if assumed := step.dialect.assumption(step.options):
        yield Assumption(position, assumed)
    if step.is_srun and not step.machine.partition and not ranks[0].program.exec_arguments:
        settings = "Slurm's defaults where the site's settings are unknown"
        yield Assumption(
            position, settings if slurm.version else f"version 23.11 or later, and {settings}"
        )


def _unknowns(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Unevaluated]:
    position, (kind, entries) = step.position, step.cpu_list
    if step.line.hidden:
        yield Unevaluated(position, f"any options in {_spelling(step)}")
    for name in step.unknown_options:
        yield Unevaluated(position, f"the value of --{name}")
    if not step.ranks or not ranks:
        assumed = f"; took it to be {len(ranks)}, as in the list" if ranks else ""
        yield Unevaluated(position, f"the number of ranks on a node{assumed}")
    if not ranks or ranks[0].program.is_utility:
        return
    if ranks[0].workers is None and (launcher := ranks[0].program.launcher):
        yield Unevaluated(position, f"how many workers {launcher.name} starts")
    if wrapper := _wrapper(ranks):
        yield Unevaluated(position, f"what {wrapper} does to each rank")
    if kind and not entries and UNKNOWN not in step.binding:
        yield Unevaluated(position, f"the {kind} list, which has an entry that is not valid")
    elif ranks[0].program.exec_arguments or (all(r.cpus for r in ranks) and step.machine.node):
        return
    elif not step.machine.node:
        yield Unevaluated(position, "cores, GPUs and memory; give a node with --topology or --site")
    elif not (kind or wrapper or step.line.hidden or step.unknown_options):
        yield Unevaluated(position, f"which cores each rank gets{_why_no_cpus(step)}")


def _why_no_cpus(step: JobStep) -> str:
    if not step.job.allocation:
        return ", since the job asks for more than this node has"
    if not step.allocation:
        return ", since the step asks for more CPUs than the job has"
    if step.is_srun and step.machine.foreign_pinning:
        return f", which {step.machine.foreign_pinning} decides at this site"
    return "; `rankpin check` shows them in a job"


def _wrapper(ranks: Sequence[PredictedRank]) -> str:
    return next((rank.program.opaque for rank in ranks if rank.program.opaque), "")


def _spelling(step: JobStep) -> str:
    word = step.line.hidden[-1].word
    return word.text if word else "an unknown word"
