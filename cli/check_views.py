"""A verdict as text: in full after a check, and on one screen during a watch."""

import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.text import Text

from rankpin.cli.output import console, table_of
from rankpin.common.formatting import counted, folded, printable, shortened
from rankpin.common.grouping import flat, grouped
from rankpin.common.hostlist import format_hosts
from rankpin.common.idlist import format_ids
from rankpin.jobs.check.run_queue import waiting_share
from rankpin.jobs.check.verdict import Verdict
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import RankFinding

_MOST_ROWS = 128  # of a check that is no watch
_MOST_LINES = 12  # of findings; beyond that, the worst of each kind stands for the rest
_ACTIVE = 0.01  # a thread that runs for less of the time, and is not starved, is shown as idle
_ALIKE = 0.75  # threads that run at least this much of another's time are shown with it
_CELL_WIDTH = 16


@dataclass(frozen=True)
class _Row:
    """One rank, or several that are alike."""

    ranks: Sequence[Observation]
    result: str
    by_pid: bool = False  # where steps or lone processes repeat a rank's number

    def cell(self, describe: Callable[[Observation], str]) -> str:
        """What they have in common, or else what the middle one has, marked as approximate."""
        spread = self.ranks[:: max(1, len(self.ranks) // 50)]
        texts = [describe(seen) for seen in spread]
        return texts[0] if len(set(texts)) == 1 else "~" + Counter(texts).most_common(1)[0][0]

    def place(self) -> tuple[str, str, str]:
        if len(self.ranks) == 1:
            [seen] = self.ranks
            name = f"{seen.rank} (pid {seen.pid})" if self.by_pid else str(seen.rank)
            return name, printable(seen.host), folded(seen.cpus, 24) or "-"
        numbers = format_ids(seen.rank for seen in self.ranks)
        if len(numbers) > 10 or len({seen.rank for seen in self.ranks}) < len(self.ranks):
            numbers = counted(len(self.ranks), "rank")
        hosts = {seen.host for seen in self.ranks}
        names = printable(format_hosts(hosts))
        masks = {seen.cpus for seen in self.ranks}
        return (
            numbers,
            names if len(names) <= _CELL_WIDTH else counted(len(hosts), "node"),
            folded(self.ranks[0].cpus, 24) or "-" if len(masks) == 1 else "various",
        )


def print_verdict(verdict: Verdict) -> None:
    headers = ("Rank", "Host", "CPUs", "Threads", "Policy", "Pages", "GPUs", "Result")
    rows = next(rows for rows in _foldings(verdict, []) if len(rows) <= _MOST_ROWS)
    cells = (
        (*row.place(), *map(row.cell, (_masks, _policy, _pages, _gpus)), row.result) for row in rows
    )
    console().print(table_of(headers, cells, right=["Rank"]))
    print()
    for line in (*_problems(verdict, _MOST_LINES), *_remarks(verdict)):
        print(line)


def screen(verdict: Verdict, terminal: Console) -> RenderableType:
    """The worst problem, then the ranks, folded until they fit, then the other problems."""
    problems = list(_problems(verdict, most=0))
    remarks = list(_remarks(verdict))
    headline = Text(problems.pop(0) if problems else remarks.pop(), style="bold")
    below = [*problems, *remarks]

    def height(part: RenderableType) -> int:
        return len(terminal.render_lines(part, terminal.options.reset_height()))

    most = terminal.height - 1  # the prompt follows
    footer = Text("\n".join(below))
    if height(footer) > most // 3:
        footer = Text("\n".join(below[: most // 3]), no_wrap=True, overflow="ellipsis")
    ending: list[RenderableType] = ["", footer] if below else []
    room = most - height(Group(headline, "", *ending))
    for rows in _foldings(verdict, verdict.advice):
        if len(rows) <= room and height(table := _watch_table(rows, verdict)) <= room:
            return Group(headline, "", table, *ending)
    return Group(headline, *ending)


def _watch_table(rows: Sequence[_Row], verdict: Verdict) -> RenderableType:
    columns = {"CPU use by thread": _thread_use, "Wait": _wait, "Pages": _pages}
    if any(seen.gpus for seen in verdict.ranks):
        columns["GPU"] = _gpu_use
    cells = ((*row.place(), *map(row.cell, columns.values()), row.result) for row in rows)
    table = table_of(("Rank", "Host", "CPUs", *columns, "Result"), cells, right=["Rank", "Wait"])
    table.columns[-1].no_wrap = all("," not in row.result for row in rows)
    return table


def _foldings(verdict: Verdict, advice: Sequence[RankFinding]) -> Iterator[list[_Row]]:
    """The rows, each time with more ranks counted as equal, and at last in one row."""
    problems = grouped((*verdict.findings, *advice), lambda each: (each.host, each.pid))
    results = [_result(seen, problems.get((seen.host, seen.pid), [])) for seen in verdict.ranks]
    by_pid = len({(seen.host, seen.rank) for seen in verdict.ranks}) < len(verdict.ranks)
    rows = [_Row([seen], each, by_pid) for seen, each in zip(verdict.ranks, results, strict=True)]
    yield rows

    def severity(seen: Observation) -> float:
        return max(map(_severity, problems.get((seen.host, seen.pid), ())), default=-1.0)

    def load(seen: Observation, steps: int) -> tuple[int, ...]:
        busy = sum(thread.running for thread in seen.threads) / max(1, len(seen.cpus))
        gpus = [use.utilization or 0 for use in seen.gpu_use] or [0]
        shares = (busy, waiting_share(seen.threads), statistics.fmean(gpus))
        return tuple(round(steps * share) for share in shares)

    likenesses: list[Callable[[Observation], Hashable]] = [
        lambda seen: (seen.cpus, len(seen.threads), load(seen, 5)),
        lambda seen: load(seen, 5),
        lambda seen: load(seen, 2),
        lambda _: None,
    ]
    for likeness in likenesses:
        groups = grouped(rows, lambda row: (row.result, likeness(row.ranks[0])))  # noqa: B023
        joined = [_Row(flat(row.ranks for row in each), each[0].result) for each in groups.values()]
        yield sorted(joined, key=lambda row: -severity(row.ranks[0]))
    yield [_Row(verdict.ranks, "various")] if verdict.ranks else []


def _result(seen: Observation, own: Sequence[RankFinding]) -> str:
    if own:
        return ", ".join(dict.fromkeys(finding.kind for finding in own))
    if seen.planned and seen.planned.rank.gpus and seen.gpu_source == "unknown":
        return "GPUs unobserved"
    return "as planned" if seen.planned else "no plan"


def _problems(verdict: Verdict, most: int) -> Iterator[str]:
    """Mistakes, then advice. If there are more than `most`, the worst of each kind, worst first."""
    for found, label in ((verdict.findings, ""), (verdict.advice, "advice: {}: ")):
        kinds = grouped(found, lambda finding: finding.kind).values()
        if len(found) <= most:
            for finding in found:
                last = finding is next(each for each in found[::-1] if each.fix == finding.fix)
                yield label.format(finding.kind) + _sentence(finding, "", with_fix=last)
        else:
            for alike in sorted(kinds, key=lambda alike: -max(map(_severity, alike))):
                worst = max(alike, key=_severity)
                others = [finding for finding in alike if finding is not worst]
                yield label.format(worst.kind) + _sentence(worst, _likewise(others), with_fix=True)
        if verdict.unheard and not label:
            total = len(verdict.ranks) + verdict.unheard
            yield f"{verdict.unheard} of {total} ranks gave no report"


def _severity(finding: RankFinding) -> float:
    """Separate worlds spoil the whole run. Other faults whose cost is unknown rank as small."""
    if finding.kind == "world":
        return 1.0
    return 0.2 if finding.loss is None else finding.loss


def _sentence(finding: RankFinding, aside: str, with_fix: bool) -> str:
    fix = f"; {finding.fix}" if finding.fix and with_fix else ""
    return printable(f"{finding}{aside}{fix}")


def _likewise(others: Sequence[RankFinding]) -> str:
    if not others:
        return ""
    hosts = shortened(format_hosts(finding.host for finding in others if finding.host), 40)
    ranks = len({(each.host, each.pid) for each in others if each.rank is not None})
    if ranks:
        return f" (likewise {counted(ranks, 'more rank')} on {hosts})"
    return f" (likewise {hosts})" if hosts else ""


def _remarks(verdict: Verdict) -> Iterator[str]:
    """What could not be measured, and last the good news, if there is any."""
    ranks = verdict.ranks
    if any(seen.gpus and seen.gpu_source == "variables" for seen in ranks):
        yield "No GPU driver answered, so GPUs are those that the ranks' variables name."
    if not verdict.self_reported and any(seen.observed and not seen.seconds for seen in ranks):
        yield "Threads were not timed: the run was too brief, or the kernel keeps no schedstat."
    if verdict.ok:
        partial = any((seen.ranks or 0) > len(ranks) for seen in ranks)
        rank = "rank shown" if partial else "rank"
        unseen = any(finding.kind == "unobserved" for finding in verdict.advice)
        if all(seen.planned for seen in ranks) and not unseen:
            yield f"Every {rank} is where it was planned."
        else:
            yield f"No {rank} overlaps another or is far from its GPU."


def _masks(seen: Observation) -> str:
    """Such as `1 each on 0-6; 2 on 0-7`."""
    masks = Counter(sorted(thread.cpus for thread in seen.threads))
    pinned = [cpus[0] for cpus, count in masks.items() if len(cpus) == count == 1]
    groups = []
    if len(pinned) > 1:
        groups.append(f"1 each on {format_ids(pinned)}")
        masks -= Counter((cpu,) for cpu in pinned)
    groups += [f"{count} on {format_ids(cpus)}" for cpus, count in masks.items()]
    return "; ".join(groups) or "-"


def _policy(seen: Observation) -> str:
    return f"{seen.policy or '-'} {format_ids(seen.nodes)}".strip()


def _pages(seen: Observation) -> str:
    pages = [(node, kib / sum(seen.pages_kib)) for node, kib in enumerate(seen.pages_kib) if kib]
    return " ".join(f"N{node} {share:.0%}" for node, share in pages if share >= 0.005) or "-"


def _gpus(seen: Observation) -> str:
    return " ".join(gpu.pci.removeprefix("0000:") for gpu in seen.gpus) or "-"


def _thread_use(seen: Observation) -> str:
    """Such as `7×99% 12% 3 idle`."""
    if not seen.seconds:
        return "not timed"
    active = [t.running for t in seen.threads if t.running >= _ACTIVE or t.waiting >= 0.5]
    groups: list[list[float]] = []
    for share in sorted(active, reverse=True):
        if groups and share >= _ALIKE * groups[-1][0]:
            groups[-1].append(share)
        else:
            groups.append([share])
    words = [f"{len(alike)}×{statistics.fmean(alike):.0%}" for alike in groups]
    if idle := len(seen.threads) - len(active):
        words.append(f"{idle} idle")
    return ", ".join(words)


def _wait(seen: Observation) -> str:
    return f"{waiting_share(seen.threads):.0%}" if seen.seconds else "-"


def _gpu_use(seen: Observation) -> str:
    """Such as `41:00.0 97% 61.2 GiB`. Without NVML, only the address."""
    lines = []
    for use in seen.gpu_use:
        busy = "?%" if use.utilization is None else f"{use.utilization:.0%}"
        memory = "?" if use.memory_bytes is None else f"{use.memory_bytes / 2**30:.1f}"
        lines.append(f"{use.pci.removeprefix('0000:')} {busy} {memory} GiB")
    if not lines and len(seen.gpus) > 2:
        return counted(len(seen.gpus), "GPU")
    return "\n".join(lines) or _gpus(seen)
