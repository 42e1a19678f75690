"""The cost model: how many SM cycles a configuration should take."""

from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem, ceil_div
from rankpin.kernels.runtime.device import Device


def hopper_cycles(config: HopperConfig, problem: Problem, device: Device) -> float:
    room = {1: 132, 2: 66, 4: 30}[config.cluster_blocks]
    schedule, clusters = config.schedule(problem, room)
    m, n = config.tile_m, config.tile_n
    tensor = m / 64 * max(2 * n + 10, 64 + n + 20)
    fetched = (
        min(m, problem.m) / config.cluster_n + config.loaded_columns(problem) / config.cluster_m
    )
    step = max(tensor, (m + n) * 2.2, fetched * 4 * clusters / room) + 0.1 * fetched
    waves = ceil_div(schedule.whole_units, room)
    cycles = waves * (schedule.steps * step + 300)
    if schedule.streamed_units:
        parts = ceil_div(schedule.steps, schedule.streamed_share)
        cycles += schedule.streamed_share * step + (1 + parts) * (700 + m * n * 4 / 60)
    memory = (problem.m + problem.n) * problem.steps * ROW_BYTES * problem.batch / 1700
    cycles = max(cycles, memory) + 0.05 * min(cycles, memory) + m * n / 20
    if config.splits > 1:
        cycles += 3500 + problem.m * problem.n * problem.batch * config.splits * 8 / 2000
    return float(cycles)


def portable_cycles(config: PortableConfig, problem: Problem, device: Device) -> float:
    rows, columns = config.grid(problem)
    waves = ceil_div(rows * columns * problem.batch * config.splits, device.sms)
    m, n = config.tile_m, config.tile_n
    step = m * n + 16 * (m * config.warps_n + n * config.warps_m)
    return (
        waves
        * (ceil_div(problem.steps, config.splits) + 4)
        * step
        * (1 + 0.1 * (config.splits > 1))
    )
