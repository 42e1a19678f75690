"""Reading a cluster that is not at hand. test_on_slurm.py asks a real one."""

import pytest

from rankpin.jobs.lint.prediction.machine import find_machine
from rankpin.jobs.slurm.model.config import SlurmConfig

SCONTROL = """
case "$*" in
*partition) echo "PartitionName=cpu Default=YES OverSubscribe=NO"
    echo "PartitionName=gpu Default=NO OverSubscribe=EXCLUSIVE JobDefaults=DefCpuPerGPU=7" ;;
*"node g2") echo "NodeName=g2 CoresPerSocket=8 CPUTot=128 OS=Linux 5.14 #1 SMP Sockets=8" \\
    "ThreadsPerCore=2 Gres=gpu:mi250:8(S:0,1-7),nvme:1 CPUSpecList=2-3" ;;
*config) cat <<END
SelectType              = select/cons_tres
SelectTypeParameters    = CR_CORE_MEMORY,CR_CORE_DEFAULT_DIST_BLOCK
SLURM_VERSION           = 23.02.7
TaskPlugin              = task/affinity,task/cgroup
TaskPluginParam         = autobind=threads
ConstrainDevices        = yes
END
esac
"""
SINFO = "echo g1 2:4:1 gpu:2 old; echo g2 8:8:2 gpu:8 new,big; echo g3 8:8:2 gpu:8 new"


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    for name, text in {"scontrol": SCONTROL, "sinfo": SINFO}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def test_the_clusters_settings_complete_a_site_of_its_shape():
    machine = find_machine(None, "lumi-g", "gpu", "new&big")
    assert machine.slurm == SlurmConfig(
        version=(23, 2),
        whole_nodes=("*",),
        socket="l3",
        threads_per_core=1,
        block_default=True,
        default_binding="threads",
        autobind="threads",
        confines_gpus=True,
        cpus_per_gpu=7,
    )
    assert list(machine.alternatives()) == []


def test_without_a_node_the_partitions_commonest_shape_is_taken():
    machine = find_machine(None, None, "gpu", None)
    assert (len(machine.node.cores), len(machine.node.gpus)) == (63, 8)
    assert ([core.cpus for core in machine.node.off_limits], machine.guessed_numbering) == (
        [(1, 65)],
        True,
    )


@pytest.mark.parametrize(
    ("site", "partition", "features"),
    [("dgx-h100", "gpu", None), ("lumi-g", "another", None), ("lumi-g", "gpu", "absent")],
)
def test_another_clusters_nodes_get_nothing_from_this_slurm(site, partition, features):
    assert find_machine(None, site, partition, features).slurm.version is None
