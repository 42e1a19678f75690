"""The real launch paths of PyTorch, DeepSpeed, Lightning, JAX and Ray, where they are installed."""

import socket
import sys

import pytest

from tests.jobs.ranks import cpus_of, run, said, verdict
from tests.prerequisites import missing
from tests.tools.cluster import on_slurm

pytestmark = pytest.mark.system
needs_torch = pytest.mark.needs("module:torch")

TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1")
_WHERE = """
import json, os, time
seen = {"rank": json.loads(os.environ["RANKPIN_PLAN"])["rank"], "cpus": [*os.sched_getaffinity(0)]}
os.write(1, json.dumps(seen | {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}).encode() + b"\\n")
time.sleep(1)
"""
WHERE = (sys.executable, "-c", _WHERE)
TRAINING = """
import json, os, sys, torch
from rankpin.mapper import bind, load_node
rank = bind(node=load_node(sys.argv[1]))
cpus = list(os.sched_getaffinity(0))
seen = {"rank": rank.rank, "threads": [cpus], "pool": torch.get_num_threads()}
os.write(1, json.dumps(seen | {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}).encode() + b"\\n")
"""


def strictly(crossed):
    return ("rankpin", "exec", crossed.flag, "--strict", "--")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@needs_torch
def test_check_under_torchrun_finds_every_gpu_visible(crossed):
    if not missing("gpu"):
        pytest.skip("a real driver would contradict the made-up node")
    check = (*crossed.exec, "rankpin", "check", "--json", crossed.flag)
    done = run(*TORCHRUN, "--nproc-per-node=2", "--no-python", "env", *check)
    ranks = verdict(done, 0)["ranks"]
    assert [(rank["launcher"], len(rank["gpus"])) for rank in ranks] == [("torchrun", 4)] * 2


@needs_torch
def test_bind_inside_a_pytorch_program(crossed, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    ranks = said(run(*TORCHRUN, "--nproc-per-node=2", tmp_path / "train.py", crossed.file))
    assert cpus_of(ranks) == crossed.cpus()
    assert [rank["pool"] for rank in ranks] == [1, 1]
    assert all(rank["gpus"] is None or rank["gpus"].count(",") == 3 for rank in ranks)


@needs_torch
def test_virtual_local_ranks_get_cores_of_their_own(crossed):
    if "--virtual-local-rank" not in run(*TORCHRUN, "--help").stdout:
        pytest.skip("needs a newer PyTorch")
    workers = (*TORCHRUN, "--nproc-per-node=2", "--virtual-local-rank", "--no-python")
    done = run(*workers, *strictly(crossed), *WHERE, env={"CUDA_VISIBLE_DEVICES": "0,2"})
    assert [(rank["cpus"], rank["gpus"]) for rank in said(done)] == [
        (list(cpus), gpu) for cpus, gpu in zip(crossed.cpus(), "02", strict=True)
    ]


@pytest.mark.needs("deepspeed")
def test_deepspeed_finds_every_gpu_that_it_lists(crossed):
    launcher = ("deepspeed", "--master_addr=127.0.0.1", f"--master_port={free_port()}")
    flags = ("--no_python", "--no_local_rank")
    two_cpu_devices = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "2"}
    done = run(*launcher, *flags, *strictly(crossed), *WHERE, env=two_cpu_devices)
    assert len({tuple(rank["cpus"]) for rank in said(done)}) == 2
    assert len({rank["gpus"] for rank in said(done)}) == 1


LIGHTNING = f"""
import lightning
fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
assert fabric.all_reduce(1, reduce_op="sum") == 2
{WHERE[-1]}
"""


@pytest.mark.needs("module:lightning")
@pytest.mark.needs(*on_slurm[1].args)
def test_lightning_under_srun_sees_the_device_of_its_local_rank(cluster, crossed):
    srun = ("srun", "--ntasks-per-node=2", "--nodes=1", "--gpus-per-node=4", "--mpi=none")
    rank = ("rankpin", "exec", crossed.flag, "--strict", "--all-gpus-visible")
    local = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    done = cluster.run(*srun, *rank, sys.executable, "-c", LIGHTNING, env=local, timeout=300)
    assert [rank["gpus"] for rank in said(done)] == ["0,1,2,3"] * 2
    assert len({tuple(rank["cpus"]) for rank in said(done)}) == 2


JAX = """
import json, os, sys, jax
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(address, coordinator_bind_address=address)
seen = {"rank": jax.process_index(), "opens": jax.config.values["jax_cuda_visible_devices"]}
seen |= {"platform": jax.local_devices()[0].platform, "sum": int(jax.numpy.arange(4).sum())}
os.write(1, json.dumps(seen).encode() + b"\\n")
"""


@pytest.mark.needs("module:jax", "mpiexec")
def test_jax_opens_a_device_that_its_rank_can_see(crossed):
    node = () if missing("gpu") is None else (crossed.flag,)
    job = ("rankpin", "run", "--launcher=openmpi", "-n2", *node, "--gpus=0")
    gently = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    ranks = said(run(*job, sys.executable, "-c", JAX, free_port(), env=gently))
    platform = "cpu" if node else "gpu"
    assert ranks == [{"rank": r, "opens": "0", "platform": platform, "sum": 6} for r in (0, 1)]


RAY = """
from ray._private.accelerators.amd_gpu import AMDGPUAcceleratorManager as amd
print(amd.get_current_process_visible_accelerator_ids())
"""


@pytest.mark.needs("module:ray")
def test_ray_reads_the_jobs_amd_gpus(tmp_path):
    (tmp_path / "node.yaml").write_text("{cores: 2, gpus: {vendor: amd, numa: [0, 0]}}")
    rank = ("rankpin", "exec", f"--topology={tmp_path}/node.yaml", "--all-gpus-visible")
    done = run(*rank, sys.executable, "-c", RAY, env={"HIP_VISIBLE_DEVICES": "0,1"})
    assert done.stdout == "['0', '1']\n", done.stderr


LOADER = """
import json, os, torch
class Cpus(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield sorted(os.sched_getaffinity(0))
device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
workers = list(torch.utils.data.DataLoader(Cpus(), batch_size=None, num_workers=1))
plan = json.loads(os.environ["RANKPIN_PLAN"])
seen = {"rank": plan["rank"], "inherits": workers == [plan["cpus"]], "device": device}
print(json.dumps(seen | {"sum": int(torch.arange(4, device=device).sum())}))
"""


@needs_torch
def test_a_worker_opens_its_device_and_its_data_loader_stays_on_its_cpus():
    worker = ("rankpin", "exec", "--strict", "--memory=none", "-c1", sys.executable, "-c", LOADER)
    [rank] = said(run(*TORCHRUN, "--nproc-per-node=1", "--no-python", *worker))
    assert (rank["inherits"], rank["sum"]) == (True, 6)
    assert rank["device"] == "cuda:0" or missing("gpu")
