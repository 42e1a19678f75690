"""The launchers' commands for a rank order, where no real launcher is at hand to run them."""

from pathlib import Path

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.hydra import Hydra
from rankpin.jobs.launchers.pals import Pals
from rankpin.jobs.launchers.srun import Srun
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding.reordered import VARIABLE
from rankpin.mapper.ordering.rank_order import RankOrder


def shape(*nodes):
    return JobShape.ordered(RankOrder(nodes), None, None, None)


def test_a_hydra_with_rankmap_lists_each_host_once(tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\necho '-rankmap {rank map}'")
    (tmp_path / "mpiexec").chmod(0o755)
    hydra = Hydra(str(tmp_path / "mpiexec"), extra=("-hosts", "a,b,c"))
    argv = hydra.command(shape((3, 0), (1, 2)), ["./app"], None).argv
    assert argv[1:4] + argv[5:] == ("-n", "4", "-f", "-rankmap", "0,1,1,0", "./app")
    assert Path(argv[4]).read_text() == "a:2\nb:2\n"


def test_an_order_inside_the_nodes_needs_no_host_names():
    ordered, plain = (
        Srun("srun").command(s, ["./app"]) for s in (shape((1, 0), (2, 3)), JobShape(2, 4))
    )
    assert ordered.argv == plain.argv
    assert ordered.changes[VARIABLE] == "Slurm:2:1 0 0 1"


def test_a_job_too_large_for_the_table_keeps_its_nodes(capsys):
    nodes = (tuple(range(node, 65_536, 512)) for node in range(512))
    command = Srun("srun").command(shape(*nodes), ["./app"])
    assert command.argv[0] == "salloc"
    assert VARIABLE not in command.changes
    assert "too many to be ordered inside" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [(Pals("mpiexec"), "--format cray"), (Hydra("false", extra=("-hosts", "a")), "1 host can")],
)
def test_an_order_that_cannot_be_applied_is_refused(launcher, cause):
    with pytest.raises(RankpinError, match=cause):
        launcher.command(shape((3, 0), (1, 2)), ["./app"])
