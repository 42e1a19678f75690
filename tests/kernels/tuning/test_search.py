"""The search, with real child processes. Without a GPU, a scripted timer stands in for one."""

import dataclasses
import multiprocessing
import os
import time

import pytest

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.runtime.errors import NoKernel, WrongResult
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.tuning.search import search
from rankpin.kernels.tuning.timer import Candidates, Timer

FLAKY = 0.5  # passes its screening, and crashes among the finalists


@dataclasses.dataclass
class Script:
    """A case whose configurations are their own times, or the name of a mishap."""

    configurations: list
    label = "a script"
    flops = 0.0


class ScriptedTimer:
    def __init__(self, case):
        if not case.configurations:
            raise RankpinError("no usable GPU")
        self.case, self.drift = case, 1.0

    def candidates(self):
        if self.case.configurations == ["foreign"]:
            raise NoKernel("not on this GPU")
        return Candidates("key", self.case.configurations)

    def compile(self, configurations):
        pass

    def screen(self, configuration, baseline):
        if configuration == "hang":
            time.sleep(600)
        if configuration == "crash":
            os._exit(1)
        if configuration == "wrong":
            raise WrongResult("it is wrong")
        self.drift *= 2
        return configuration * self.drift, baseline * self.drift

    def compare(self, configurations):
        if FLAKY in configurations:
            os._exit(1)
        return configurations


def test_mishaps_drop_their_candidate_and_the_search_goes_on():
    case = Script(["wrong", 5.0, "hang", 3.0, "crash", 4.0])
    found = search(case, timer=ScriptedTimer, grace_seconds=1.5)
    assert [(each.rank, each.seconds, each.dropped) for each in found.candidates] == [
        (4, 3.0, None),
        (6, 4.0, None),
        (2, 5.0, None),
        (1, None, "it is wrong"),
        (3, None, "no answer within 1.5 s"),
        (5, None, "its process crashed"),
    ]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("limit", "best"), [(8, 13.0), (None, 1.0)])
def test_a_drifting_clock_does_not_pick_the_winner(limit, best):
    found = search(Script([float(n) for n in range(20, 0, -1)]), limit, timer=ScriptedTimer)
    times = [each.seconds for each in found.candidates]
    assert times == pytest.approx(sorted(each.configuration for each in found.candidates))
    assert (times[0], found.legal) == (best, 20)


@pytest.mark.parametrize(
    ("configurations", "message"),
    [([], "^no usable GPU$"), (["wrong"], "no configuration ran on a script: it is wrong")],
)
def test_a_search_with_nothing_to_show_says_why(configurations, message):
    with pytest.raises(RankpinError, match=message):
        search(Script(configurations), timer=ScriptedTimer)


def test_a_fault_that_shows_only_in_the_final_drops_its_own_candidate():
    found = search(Script([2.0, FLAKY, 3.0]), timer=ScriptedTimer)
    assert [(each.seconds, each.dropped) for each in found.candidates] == [
        (2.0, None),
        (3.0, None),
        (None, "its process crashed"),
    ]


def test_a_gpu_without_the_kernel_is_not_a_worker_error():
    with pytest.raises(NoKernel):
        search(Script(["foreign"]), timer=ScriptedTimer)


class SabotagedTimer(Timer):
    """The second configuration spins on the GPU for ever, and the third writes to address 0."""

    def screen(self, configuration, baseline):
        bodies = {1: "while (clock64() >= 0) {}", 2: "*(volatile int*)0 = 1;"}
        if body := bodies.get(self.candidates().configurations.index(configuration)):
            kernel = cupy.RawKernel(f'extern "C" __global__ void bad() {{ {body} }}', "bad")
            self._trial.check(Contender("bad", [lambda: kernel((1,), (1,), ())]))
        return super().screen(configuration, baseline)


@pytest.mark.needs("gpu")
def test_kernels_that_really_hang_or_fault_are_dropped():
    found = search(GemmCase(512, 512, 512), 5, timer=SabotagedTimer, grace_seconds=8)
    dropped = {each.rank: each.dropped for each in found.candidates if each.dropped}
    assert dropped.keys() == {2, 3}
    assert "no answer" in dropped[2]
    assert "illegal" in dropped[3].lower()
