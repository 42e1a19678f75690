"""Flux's `flux run`."""

from rankpin.jobs.launchers.launcher import Launcher
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank


class Flux(Launcher):
    kind = "flux"
    programs = ("flux",)
    env = local_rank.FLUX
    job_variable = "FLUX_URI"

    def flags(self, shape: JobShape) -> list[str]:
        return ["run", f"-N{shape.nodes}", f"-n{shape.ranks}", "--exclusive", "-o", "mpibind=off"]
