"""rankpin's own placement: deal the GPUs, seat ranks in packages, claim cores, carve them up."""

import operator
from collections import deque
from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import apportion, cut, flat, grouped, in_turns
from rankpin.mapper.planner.allocate_cores import Contest, Team
from rankpin.mapper.planner.assign_packages import TASTES, Table, crowding, seat
from rankpin.mapper.planner.layout import Hand, Layout, Share
from rankpin.mapper.planner.split_cores import Cores, carve
from rankpin.mapper.request import Request


def place(layout: Layout, hands: Sequence[Hand], request: Request) -> list[Share]:
    """A share for each hand, in the same order."""
    _check_fit(layout, len(hands), request)
    if len(hands) > len(layout.cores):
        cpus = _crowded(layout, hands)
    else:
        pieces = _pieces(layout, hands, request.cores_per_rank, request.equal)
        cpus = [_hardware_threads(layout, piece, request) for piece in pieces]
    return [
        Share(tuple(sorted(own)), hand, request.threads_per_rank or len(own))
        for own, hand in zip(cpus, hands, strict=True)
    ]


def _check_fit(layout: Layout, ranks: int, request: Request) -> None:
    cores, each = len(layout.cores), request.cores_per_rank
    if each and each * ranks > cores:
        limits = {"-c": cores // ranks, "-n": cores // each}
        fits = " or ".join(f"{option} {most}" for option, most in limits.items() if most)
        raise RankpinError(
            f"-c {each} for {counted(ranks, 'rank')} needs {each * ranks} cores, but"
            f" {cores} can be used; {f'use {fits}' if fits else 'drop -c, and ranks share cores'}"
        )
    most = max(len(core.cpus) for core in layout.cores)
    if (request.smt or 1) > most:
        raise RankpinError(
            f"--smt {request.smt} cannot be met: the usable cores have"
            f" {counted(most, 'hardware thread')}; use --smt {most}"
        )


def _pieces(layout: Layout, hands: Sequence[Hand], exactly: int | None, equal: bool) -> list[Cores]:
    size, contests = _best_seating(layout, hands, exactly or 1)
    size = exactly or max(size, 1)
    trimmed = exactly or equal
    pieces: dict[int, Cores] = {}
    for contest in contests:
        table = Table(_with_spares(contest.table, size), contest.table.ranks)
        if not trimmed and len(set(map(layout.package_of, table.cores))) > 1:
            pieces[table.ranks[0]] = table.cores  # a lone rank, which holds its packages whole
            continue
        if table.cores != contest.table.cores:
            contest = Contest(layout, hands, table)
        for team, cores in contest.settle(size).items():
            for rank, piece in _among_ranks(layout, hands, team, cores, size).items():
                pieces[rank] = _best(layout, piece, team, size) if trimmed else piece
    return [pieces[rank] for rank in range(len(hands))]


def _best_seating(layout: Layout, hands: Sequence[Hand], least: int) -> tuple[int, list[Contest]]:
    """The seating whose smallest rank is the largest, and that rank's size."""

    def size(contest: Contest) -> int:
        table = contest.table
        alone = len(table.ranks) == 1
        return len(table.cores) + len(flat(table.spare)) if alone else contest.best_size()

    seatings = (seat(layout, hands, least, taste) for taste in TASTES)
    distinct = {tuple(tuple(table.ranks) for table in tables): tables for tables in seatings}
    options = [[Contest(layout, hands, table) for table in tables] for tables in distinct.values()]
    return max(((min(map(size, option)), option) for option in options), key=lambda pair: pair[0])


def _with_spares(table: Table, size: int) -> Cores:
    cores = list(table.cores)
    for package in table.spare:
        cores += package * (len(cores) < size)
    return sorted(cores)


def _among_ranks(
    layout: Layout, hands: Sequence[Hand], team: Team, cores: Cores, size: int
) -> dict[int, Cores]:
    """A team's cores, carved so that each of its GPUs has its part of those at home."""
    if len(team.ranks) == 1 and len(layout.homes(hands[team.ranks[0]])) > 1:
        return {team.ranks[0]: cores}  # beside all of its GPUs, though that be in several domains
    parties = list(grouped(team.ranks, hands.__getitem__).values())
    pieces = carve(layout, cores, len(team.ranks), size, team.home)
    near = [piece for piece in pieces if not team.home.isdisjoint(piece)]
    far = [piece for piece in pieces if team.home.isdisjoint(piece)]
    home = [core for core in cores if core in team.home]
    if not far or not home:
        return dict(zip(flat(parties), pieces, strict=True))
    if all(len(set(map(layout.domain_of, piece))) > 1 for piece in pieces):
        parties = [[rank] for rank in in_turns(parties)]  # none gains by staying away from home
    elif len(near) >= min(len(parties), len(home)):
        return dict(zip(in_turns(parties), near + far, strict=True))
    return _with_footholds(layout, parties, home, sorted(set(cores) - team.home), size)


def _with_footholds(
    layout: Layout, parties: list[list[int]], home: Cores, away: Cores, size: int
) -> dict[int, Cores]:
    """Divide the cores at home between the parties, and make up their shares from the rest."""
    cores = home + away
    counts = list(map(len, parties))
    totals = apportion(len(cores), counts, [(size * count, len(cores)) for count in counts])
    at_home = apportion(len(home), [1] * len(parties), [(0, total) for total in totals])
    borrowings = cut(away, map(operator.sub, totals, at_home))
    pieces: dict[int, Cores] = {}
    for party, own, borrowed in zip(parties, cut(home, at_home), borrowings, strict=True):
        carved = carve(layout, own + borrowed, len(party), size, frozenset(own))
        pieces.update(zip(party, carved, strict=True))
    return pieces


def _best(layout: Layout, piece: Cores, team: Team, size: int) -> Cores:
    return sorted(piece, key=lambda core: (core not in team.home, layout.cores[core].little))[:size]


def _hardware_threads(layout: Layout, piece: Cores, request: Request) -> list[int]:
    """One for each core, unless more were asked for or the threads need them."""
    depth = request.smt or -(-(request.threads_per_rank or 1) // len(piece))
    return [cpu for core in piece for cpu in layout.cores[core].cpus[:depth]]


def _crowded(layout: Layout, hands: Sequence[Hand]) -> list[list[int]]:
    """More ranks than cores: fill the node in layers, each on the next hardware thread."""
    fullness = crowding(layout, hands)
    queue = deque(sorted(fullness, key=fullness.__getitem__))
    cpus = {}
    for layer in range(-(-len(hands) // len(layout.cores))):
        # Those that fit beside their GPUs in this layer, and then those least likely ever to.
        batch = sorted(
            queue.popleft() if fullness[queue[0]] <= layer + 1 else queue.pop()
            for _ in range(min(len(queue), len(layout.cores)))
        )
        pieces = _pieces(layout, [hands[rank] for rank in batch], exactly=1, equal=False)
        for rank, (core,) in zip(batch, pieces, strict=True):
            threads = layout.cores[core].cpus
            cpus[rank] = [threads[layer % len(threads)]]
    return [cpus[rank] for rank in range(len(hands))]
