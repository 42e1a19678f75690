"""The cost model: how many SM cycles a configuration should take."""

from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem, ceil_div
from rankpin.kernels.runtime.device import Device


C = dict(
    ghz=1.7,
    l2=0.0174,
    port=1.4,
    skew=0.7,
    issue=10.0,
    smem=1.0,
    floor=100.0,
    p=8.0,
    tile=150.0,
    direct=0.03,
    store=0.012,
    launch=2500.0,
    give=400.0,
    give_b=0.015,
    add=300.0,
    add_b=0.012,
    reduce=1800.0,
    reduce_b=0.0006,
    dram=0.92,
    pd=6.0,
    cluster=200.0,
    fp8=0.15,
    stage=0.0,
    three=0.0,
    one=0.0,
    spill=0.0,
    stream=0.0,
    four=0.0,
)


def _blend(p, *times):
    return sum(t**p for t in times) ** (1 / p)


def hopper_cycles(config: HopperConfig, problem: Problem, device: Device, C=C) -> float:
    room = device.room_for(config.cluster_blocks)
    schedule, clusters = config.schedule(problem, room)
    m, n = config.tile_m, config.tile_n
    skew_a, skew_b = (1 + C["skew"] * (1 - each.alignment / 128) for each in (problem.a, problem.b))
    lines = problem.m / schedule.rows * skew_a + problem.n / schedule.columns * skew_b
    tensor = m / 64 * max(2 * n + C["issue"], C["smem"] * (64 + n)) / C["ghz"]
    tensor *= 1 + C["fp8"] * (problem.dtype.size == 1)
    port = C["port"] * (min(m, problem.m) + min(n, problem.n))

    def step(active):
        return _blend(C["p"], tensor, C["l2"] * active * lines, port, C["floor"])

    size = 4 if config.splits > 1 else problem.result.size
    between = C["tile"] + m * n * size * (
        C["direct"] * (not problem.aligned_result) + C["spill"] * (size > 2)
    )
    waves, rest = divmod(schedule.whole_units, room)
    time = waves * (schedule.steps * step(room) + between) + (rest > 0) * (
        schedule.steps * step(rest) + between
    )
    if schedule.streamed_units:
        parts = ceil_div(schedule.steps, schedule.streamed_share)
        active = schedule.streamed_units * schedule.steps / schedule.streamed_share
        time += schedule.streamed_share * step(active) + between
        time += (
            C["give"] + C["give_b"] * m * n * 4 + parts * (C["add"] + C["add_b"] * m * n * 4) / 2
        )
    memory = (problem.m + problem.n) * problem.steps * ROW_BYTES * problem.batch
    time = _blend(C["pd"], time, memory / device.memory_bytes_per_second * 1e9 / C["dram"])
    time += C["launch"] + C["store"] * m * n * size + C["cluster"] * (config.cluster_blocks > 1)
    if config.splits > 1:
        time += (
            C["reduce"] + C["reduce_b"] * problem.m * problem.n * problem.batch * config.splits * 4
        )
    return float(time)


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
