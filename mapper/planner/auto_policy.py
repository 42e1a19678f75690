"""rankpin's own policy: assign GPUs, assign packages, allocate cores, and split them."""

import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import apportion, cut, flat, grouped, round_robin
from rankpin.mapper.node import VENDORS, Gpu
from rankpin.mapper.planner.allocate_cores import CoreAllocator, RankGroup
from rankpin.mapper.planner.assign_gpus import assign_gpus
from rankpin.mapper.planner.assign_packages import (
    TIE_BREAKS,
    PackageGroup,
    assign_packages,
    local_load,
)
from rankpin.mapper.planner.node_index import Cores, NodeIndex, RankGpus, Share
from rankpin.mapper.planner.policy import Policy
from rankpin.mapper.planner.split_cores import split_cores
from rankpin.mapper.request import Request


class Auto(Policy):
    follows_rules = True

    def place(self, index: NodeIndex, ranks: int) -> list[Share]:
        shares = place_beside(index, assign_gpus(index, self.request, ranks), self.request)
        return in_rank_order(index, shares, self.request)


POLICY = Auto


def place_beside(index: NodeIndex, gpus: Sequence[RankGpus], request: Request) -> list[Share]:
    """Cores beside each rank's `gpus`, in the same order."""
    _check_fit(index, len(gpus), request)
    if len(gpus) > len(index.cores):
        cpus = _oversubscribe(index, gpus)
    else:
        pieces = _choose_cores(index, gpus, request.cores_per_rank, request.equal)
        cpus = [_hardware_threads(index, piece, request) for piece in pieces]
    return [
        Share(tuple(sorted(own_cpus)), own_gpus, request.threads_per_rank or len(own_cpus))
        for own_cpus, own_gpus in zip(cpus, gpus, strict=True)
    ]


def in_rank_order(index: NodeIndex, shares: list[Share], request: Request) -> list[Share]:
    if request.all_gpus_visible and any(share.gpus for share in shares):
        return shares  # already in the order of their devices

    def by_gpu(gpu: Gpu) -> tuple[int, int, int]:
        return VENDORS.index(gpu.vendor), gpu.index, gpu.part or 0

    shares = [replace(share, gpus=tuple(sorted(share.gpus, key=by_gpu))) for share in shares]
    shares.sort(key=lambda share: (min(index.position[cpu] for cpu in share.cpus), share.cpus))
    if request.order == "gpu":
        shares.sort(key=lambda share: [by_gpu(gpu) for gpu in share.gpus])
    return shares


def _check_fit(index: NodeIndex, ranks: int, request: Request) -> None:
    cores, each = len(index.cores), request.cores_per_rank
    if each and each * ranks > cores:
        limits = {"-c": cores // ranks, "-n": cores // each}
        fits = " or ".join(f"{option} {most}" for option, most in limits.items() if most)
        raise RankpinError(
            f"-c {each} for {counted(ranks, 'rank')} needs {each * ranks} cores, but"
            f" {cores} can be used; {f'use {fits}' if fits else 'drop -c, and ranks share cores'}"
        )
    most = max(len(core.cpus) for core in index.cores)
    if (request.smt or 1) > most:
        raise RankpinError(
            f"--smt {request.smt} cannot be met: the usable cores have"
            f" {counted(most, 'hardware thread')}; use --smt {most}"
        )


def _choose_cores(
    index: NodeIndex, gpus: Sequence[RankGpus], exactly: int | None, equal: bool
) -> list[Cores]:
    size, allocators = _best_packages(index, gpus, exactly or 1)
    size = exactly or max(size, 1)
    trimmed = exactly or equal
    pieces: dict[int, Cores] = {}
    for allocator in allocators:
        package = PackageGroup(_with_spares(allocator.package, size), allocator.package.ranks)
        if not trimmed and len(set(map(index.package_of, package.cores))) > 1:
            pieces[package.ranks[0]] = package.cores  # a lone rank, which holds its packages whole
            continue
        if package.cores != allocator.package.cores:
            allocator = CoreAllocator(index, gpus, package)
        for group, cores in allocator.allocate(size).items():
            for rank, piece in _among_ranks(index, gpus, group, cores, size).items():
                pieces[rank] = _trim(index, piece, group, size) if trimmed else piece
    return [pieces[rank] for rank in range(len(gpus))]


def _best_packages(
    index: NodeIndex, gpus: Sequence[RankGpus], least: int
) -> tuple[int, list[CoreAllocator]]:
    """Of the tie-breaks' assignments, the one whose smallest rank is largest, and that size."""

    def size(allocator: CoreAllocator) -> int:
        package = allocator.package
        if len(package.ranks) == 1:
            return len(package.cores) + len(flat(package.spare))
        return allocator.best_size()

    assignments = (assign_packages(index, gpus, least, tie_break) for tie_break in TIE_BREAKS)
    distinct = {tuple(tuple(package.ranks) for package in each): each for each in assignments}
    options = [[CoreAllocator(index, gpus, p) for p in packages] for packages in distinct.values()]
    return max(((min(map(size, option)), option) for option in options), key=lambda pair: pair[0])


def _with_spares(package: PackageGroup, size: int) -> Cores:
    cores = list(package.cores)
    for spare in package.spare:
        if len(cores) < size:
            cores += spare
    return sorted(cores)


def _among_ranks(
    index: NodeIndex, gpus: Sequence[RankGpus], group: RankGroup, cores: Cores, size: int
) -> dict[int, Cores]:
    """A group's cores, split so that each of its GPUs has its part of the local ones."""
    if len(group.ranks) == 1 and len(index.localities(gpus[group.ranks[0]])) > 1:
        return {group.ranks[0]: cores}  # beside all of its GPUs, even across several domains
    by_gpu = list(grouped(group.ranks, gpus.__getitem__).values())
    pieces = split_cores(index, cores, len(group.ranks), size, group.local)
    near = [piece for piece in pieces if not group.local.isdisjoint(piece)]
    far = [piece for piece in pieces if group.local.isdisjoint(piece)]
    local = [core for core in cores if core in group.local]
    if not far or not local:
        return dict(zip(flat(by_gpu), pieces, strict=True))
    if all(len(set(map(index.domain_of, piece))) > 1 for piece in pieces):
        # Every rank spans domains anyway, so each may as well have some local cores.
        by_gpu = [[rank] for rank in round_robin(by_gpu)]
    elif len(near) >= min(len(by_gpu), len(local)):
        return dict(zip(round_robin(by_gpu), near + far, strict=True))
    return _sharing_local_cores(index, by_gpu, local, sorted(set(cores) - group.local), size)


def _sharing_local_cores(
    index: NodeIndex, subgroups: list[list[int]], local: Cores, others: Cores, size: int
) -> dict[int, Cores]:
    """Divide the local cores evenly between the subgroups, and fill those up with the others."""
    supply = len(local) + len(others)
    counts = list(map(len, subgroups))
    totals = apportion(supply, counts, [(size * count, supply) for count in counts])
    local_counts = apportion(len(local), [1] * len(subgroups), [(0, total) for total in totals])
    fillers = cut(others, map(operator.sub, totals, local_counts))
    pieces: dict[int, Cores] = {}
    for ranks, own, filler in zip(subgroups, cut(local, local_counts), fillers, strict=True):
        split = split_cores(index, own + filler, len(ranks), size, frozenset(own))
        pieces.update(zip(ranks, split, strict=True))
    return pieces


def _trim(index: NodeIndex, piece: Cores, group: RankGroup, size: int) -> Cores:
    return sorted(piece, key=lambda core: (core not in group.local, index.cores[core].little))[
        :size
    ]


def _hardware_threads(index: NodeIndex, piece: Cores, request: Request) -> list[int]:
    """One for each core, unless more were asked for or the threads need them."""
    depth = request.smt or -(-(request.threads_per_rank or 1) // len(piece))
    return [cpu for core in piece for cpu in index.cores[core].cpus[:depth]]


def _oversubscribe(index: NodeIndex, gpus: Sequence[RankGpus]) -> list[list[int]]:
    """More ranks than cores: fill the node in layers, each on the next hardware thread."""
    load = local_load(index, gpus)
    queue = deque(sorted(load, key=load.__getitem__))
    cpus = {}
    for layer in range(-(-len(gpus) // len(index.cores))):
        # Those that fit beside their GPUs in this layer, and then those least likely ever to.
        batch = sorted(
            queue.popleft() if load[queue[0]] <= layer + 1 else queue.pop()
            for _ in range(min(len(queue), len(index.cores)))
        )
        pieces = _choose_cores(index, [gpus[rank] for rank in batch], exactly=1, equal=False)
        for rank, (core,) in zip(batch, pieces, strict=True):
            threads = index.cores[core].cpus
            cpus[rank] = [threads[layer % len(threads)]]
    return [cpus[rank] for rank in range(len(gpus))]
