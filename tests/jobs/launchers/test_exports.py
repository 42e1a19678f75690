import shlex
import subprocess

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.registry import export
from rankpin.mapper import load_node, plan
from tests.jobs.slurm.ranks import PROGRAM, crossed_node, reports
from tests.tools.cluster import on_slurm

WHOLE_NODES = ("salloc", "--nodes=2", "--ntasks-per-node=2", "--exclusive")


def exported(name, node, nodes=1, **options):
    return export(name, plan(node, **options), node, nodes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "srun",
            "--nodes=2 --ntasks-per-node=4 --cpu-bind=mask_cpu:0x3000000,0x30000,0x300,0x3"
            " --mem-bind=prefer,map_mem:3,2,1,0\n",
        ),
        ("pals", "-n 8 --ppn 4 --cpu-bind=list:24-25:16-17:8-9:0-1\n"),
        ("hydra", "-n 8 -ppn 4 -bind-to user:24+25,16+17,8+9,0+1\n"),
    ],
)
def test_flags(name, text):
    result = exported(name, load_node(site="polaris"), nodes=2, cores_per_rank=2)
    assert result.text == text
    assert any(
        note.endswith("CUDA_VISIBLE_DEVICES, to these in turn: 0 1 2 3") for note in result.notes
    )


def test_a_rankfile_counts_usable_cores_on_every_node():
    lines = exported("rankfile", load_node(site="lumi-g"), nodes=2).text.splitlines()
    assert (lines[0], lines[-1]) == ("rank 0=+n0 slot=42-48", "rank 15=+n1 slot=35-41")


def test_a_policy_that_a_format_lacks_is_said():
    result = exported("hydra", load_node(site="polaris"), ranks=1, memory="interleave")
    assert "cannot carry the plan's memory policy" in result.notes[0]


def test_an_unknown_format_lists_the_others():
    with pytest.raises(RankpinError, match="did you mean 'rankfile'"):
        exported("rankfiles", load_node(site="polaris"))


class TestUnderTheRealLaunchers:
    @pytest.fixture
    def crossed(self, tmp_path):
        path, cpus = crossed_node(tmp_path)
        return load_node(path), [[cpu] for cpu in cpus]

    @pytest.mark.needs("linux", "mpirun.openmpi")
    def test_rankfile(self, crossed, tmp_path):
        node, cpus = crossed
        (tmp_path / "ranks").write_text(exported("rankfile", node, ranks=2).text)
        launcher = ["mpirun.openmpi", "--allow-run-as-root", "--rankfile", tmp_path / "ranks"]
        output = subprocess.check_output([*launcher, "-n", "2", *PROGRAM], text=True)
        whole_cores = [list(node.core_of[cpu].cpus) for (cpu,) in cpus]
        assert [r["cpus"] for r in reports(output, "OMPI_COMM_WORLD_RANK")] == whole_cores

    @pytest.mark.needs("linux", "mpiexec.mpich")
    def test_hydra(self, crossed):
        node, cpus = crossed
        flags = exported("hydra", node, ranks=2).text.split()
        output = subprocess.check_output(["mpiexec.mpich", *flags, *PROGRAM], text=True)
        assert [rank["cpus"] for rank in reports(output, "PMI_RANK")] == cpus

    @pytest.mark.needs("linux", "numactl")
    def test_numactl(self, crossed):
        node, cpus = crossed
        lines = exported("numactl", node, ranks=2, memory="bind").text.splitlines()
        outputs = [subprocess.check_output([*shlex.split(x), *PROGRAM], text=True) for x in lines]
        ranks = reports("".join(outputs))
        seen = [(r["cpus"], r["policy"][:5], r["env"]["CUDA_VISIBLE_DEVICES"]) for r in ranks]
        assert seen == [(cpus[0], "bind:", "0,1"), (cpus[1], "bind:", "2,3")]

    class TestOnSlurm:
        pytestmark = on_slurm

        def test_srun(self, crossed, cluster):
            node, cpus = crossed
            flags = exported("srun", node, nodes=2, ranks=2, memory="bind").text.split()
            output = cluster.run(*WHOLE_NODES, "srun", *flags, *PROGRAM).stdout
            ranks = reports(output, "SLURM_NODEID", "SLURM_LOCALID")
            assert [(r["cpus"], r["policy"][:5]) for r in ranks] == [(c, "bind:") for c in cpus] * 2

        @pytest.mark.needs("mpirun.openmpi")
        def test_a_rankfile_across_nodes(self, crossed, cluster, tmp_path):
            node, cpus = crossed
            (tmp_path / "ranks").write_text(exported("rankfile", node, nodes=2, ranks=2).text)
            launcher = ("mpirun.openmpi", "--rankfile", tmp_path / "ranks", "-n", 4)
            output = cluster.run(*WHOLE_NODES, *launcher, *PROGRAM).stdout
            ranks = reports(output, "OMPI_COMM_WORLD_RANK")
            seen = [(rank["env"]["SLURMD_NODENAME"], rank["cpus"][:1]) for rank in ranks]
            assert seen == [(host, own) for host in ("n1", "n2") for own in cpus]
