"""Applies lint's corrections to a script and its wrappers, until it finds no more to apply."""

import difflib
import itertools
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.grouping import grouped
from rankpin.jobs.lint.linter import Submission, lint, read_script
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.lint.result import Correction, LintResult

MAX_CORRECTIONS = 200


@dataclass(frozen=True)
class Repair:
    texts: Mapping[Path, tuple[str, str]]  # of each file that changes: before, and after
    result: LintResult  # of the corrected script

    @property
    def diff(self) -> str:
        return "".join(
            f"{line}\n"
            for path, (old, new) in self.texts.items()
            for line in difflib.unified_diff(
                old.split("\n"), new.split("\n"), str(path), str(path), lineterm=""
            )
        )

    def write(self) -> list[Path]:
        """Returns where the originals now are. None is ever overwritten."""
        for path in self.texts:
            if not os.access(path, os.W_OK) or not os.access(path.resolve().parent, os.W_OK):
                raise RankpinError(f"cannot write {path}, so nothing was changed; fix a copy")
        originals = [_keep(path) for path in self.texts]
        for original, (path, (_, new)) in zip(originals, self.texts.items(), strict=True):
            write_atomically(path, new)
            shutil.copymode(original, path)
        return originals


def repair(
    path: Path, submission: Submission, machine: Machine, ignored: Collection[str] = ()
) -> Repair:
    """One correction at a time, since each is worked out for the script as it stands."""
    before = {path: submission.text}
    texts = dict(before)
    tried = [texts]
    result = lint(submission, machine, ignored)
    for _ in range(MAX_CORRECTIONS):
        for finding in result.findings:
            new = dict(texts)
            for file, corrections in grouped(finding.corrections, lambda each: each.file).items():
                target = Path(file) if file else path
                if target not in before:
                    before[target] = read_script(target)
                new[target] = applied(new.get(target, before[target]), corrections)
            if new not in tried:
                break
        else:
            break
        texts = new
        tried.append(texts)
        edited = {os.path.abspath(file): text for file, text in texts.items()}
        result = lint(replace(submission, text=texts[path], edited=edited), machine, ignored)
    return Repair({p: (before[p], text) for p, text in texts.items() if text != before[p]}, result)


def applied(text: str, corrections: Iterable[Correction]) -> str:
    lines = text.split("\n")
    for each in sorted(corrections, key=lambda each: each.line, reverse=True):
        lines[each.line - 1 : each.line + each.old.count("\n")] = (
            each.new.split("\n") if each.new else []
        )
    return "\n".join(lines)


def _keep(path: Path) -> Path:
    names = (f"{path}.orig{f'.{number}' if number else ''}" for number in itertools.count())
    original = Path(next(name for name in names if not os.path.lexists(name)))
    try:
        shutil.copy2(path, original)
    except OSError as error:
        raise RankpinError(f"cannot keep {path} as {original}: {error.strerror}") from error
    return original
