"""Weighs each launch's mistakes against the other launches, which may share its text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.verdicts import Mistake, Verdict


@dataclass(frozen=True)
class JudgedLaunch:
    step: JobStep
    ranks: Sequence[PredictedRank]
    verdicts: Sequence[Verdict]

    def mistake(self, rule: str) -> Mistake | None:
        return next((v for v in self.verdicts if isinstance(v, Mistake) and v.rule == rule), None)

    @property
    def threads(self) -> int | None:
        return self.ranks[0].threads if self.ranks else None

    @property
    def thread_setting(self) -> Word | None:
        """The assignment of the OMP_NUM_THREADS that its program gets."""
        if not self.ranks or self.ranks[0].program.is_utility:
            return None
        variable = self.ranks[0].program.environment.get("OMP_NUM_THREADS")
        return variable.origin if variable else None


def weighed(launches: Sequence[JudgedLaunch]) -> Iterator[Verdict]:
    """Their verdicts, without a correction for one launch that would spoil another."""
    sound = [each for each in launches if each.thread_setting and not each.mistake("threads")]
    users = grouped(sound, lambda each: each.thread_setting)
    commands = grouped(launches, lambda each: (each.step.position, each.step.call.argv[0].word))
    for runs in commands.values():
        seen: set[str] = set()
        for launch in runs:
            for verdict in launch.verdicts:
                if isinstance(verdict, Mistake) and len(runs) > 1:
                    if verdict.rule in seen:
                        continue
                    seen.add(verdict.rule)
                    verdict = _among_runs(verdict, runs)
                if isinstance(verdict, Mistake) and verdict.rule == "threads":
                    verdict = _among_users(verdict, launch, users.get(launch.thread_setting, ()))
                yield verdict


def _among_runs(mistake: Mistake, runs: Sequence[JudgedLaunch]) -> Verdict:
    """A command in a loop or a function runs several times, and an edit would change them all."""
    found = [run.mistake(mistake.rule) for run in runs]
    alike = len({len(run.ranks) for run in runs}) == 1
    bare = replace(mistake, edits=())
    if mistake.rule == "threads" and (not all(found) or len({run.threads for run in runs}) > 1):
        # A scaling study keeps its sizes, so only CPUs for the largest can put it right.
        largest = max(runs, key=lambda run: run.threads or 0)
        if alike and (worst := largest.mistake("threads")) and _only_adds_cpus(worst, largest):
            return worst
        return bare.unless("it tries several sizes on purpose")
    agreed = all(each and each.edits == mistake.edits for each in found)
    return mistake if agreed or alike else bare


def _only_adds_cpus(mistake: Mistake, launch: JudgedLaunch) -> bool:
    cuts = any("OMP_NUM_THREADS" in edit.text for edit in mistake.edits)
    return bool(mistake.edits) and not cuts and not launch.ranks[0].program.thread_flag


def _among_users(mistake: Mistake, launch: JudgedLaunch, others: Sequence[JudgedLaunch]) -> Verdict:
    """`others` have the same OMP_NUM_THREADS, and it suits them."""
    setting = launch.thread_setting
    if not others or not setting:
        return mistake
    if shared := next((edit for edit in mistake.edits if edit.span == setting.span), None):
        inherited = launch.step.expands(setting)
        own = launch.step.before_program(f"env {shared.text}") if inherited else []
        rest = [edit for edit in mistake.edits if edit is not shared]
        mistake = replace(mistake, edits=rest + own if own else ())
    if len(launch.ranks) == 1 and any(len(other.ranks) > 1 for other in others):
        return mistake.unless("this is a helper that starts no threads")
    return mistake
