import sys

import pytest

from tests.jobs.ranks import cpus_of, run, said, verdict

pytestmark = [pytest.mark.system, pytest.mark.needs("module:torch")]

TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1")
TRAINING = """
import json, os, sys, torch
from rankpin.mapper import bind, load_node
rank = bind(node=load_node(sys.argv[1]))
cpus = list(os.sched_getaffinity(0))
seen = {"rank": rank.rank, "threads": [cpus], "pool": torch.get_num_threads()}
os.write(1, json.dumps(seen | {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}).encode() + b"\\n")
"""


def test_check_under_torchrun_finds_every_gpu_visible(crossed):
    check = (*crossed.exec, "rankpin", "check", "--json", crossed.flag)
    done = run(*TORCHRUN, "--nproc-per-node=2", "--no-python", "env", *check)
    ranks = verdict(done, 0)["ranks"]
    assert [(rank["launcher"], len(rank["gpus"])) for rank in ranks] == [("torchrun", 4)] * 2


def test_bind_inside_a_pytorch_program(crossed, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    ranks = said(run(*TORCHRUN, "--nproc-per-node=2", tmp_path / "train.py", crossed.file))
    assert cpus_of(ranks) == crossed.cpus()
    assert [rank["pool"] for rank in ranks] == [1, 1]
    assert all(rank["gpus"] is None or rank["gpus"].count(",") == 3 for rank in ranks)
