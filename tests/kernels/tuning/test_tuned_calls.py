"""From `rankpin tune` to the configuration that a later process runs."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.needs("gpu")

CALLER = """
import json, cupy
import rankpin.kernels.{module} as caller
from rankpin.kernels import attention, attention_backward, gemm

def telling(*arguments, choose=caller.{chooser}.choose):
    print(json.dumps(vars(chosen := choose(*arguments))))
    return chosen

def ones(*shape):
    return cupy.ones(shape, "float16")

caller.{chooser}.choose = telling
assert ({call} == {element}).all()
"""
CASES = {
    "gemm 640x384x896": ("matmul.call.CHOOSER", "gemm(ones(640, 896), ones(384, 896).T)", 896),
    "attention 2x8x1000x128 --causal": (
        "fused_attention.plans.FORWARD",
        "attention(*[ones(2, 8, 1000, 128)] * 3, causal=True)",
        1,
    ),
    "attention 1x32/8x1/2000x128": (
        "fused_attention.plans.FORWARD",
        "attention(ones(1, 32, 1, 128), *[ones(1, 8, 2000, 128)] * 2)",
        1,
    ),
    "attention 1x8/1x300x128 --backward": (
        "fused_attention.plans.BACKWARD",
        "attention_backward(*[0 * ones(1, 8, 300, 128)] * 2, *[ones(1, 1, 300, 128)] * 2, "
        "ones(1, 8, 300, 128), ones(1, 8, 300).astype('float32'))[2]",
        0,
    ),
}


def configuration_in_a_new_process(path, call, element):
    module, _, chooser = path.rpartition(".")
    program = CALLER.format(module=module, chooser=chooser, call=call, element=element)
    # A decode first chooses for the bucket of lengths that its own lies in.
    return json.loads(subprocess.check_output([sys.executable, "-c", program]).splitlines()[-1])


@pytest.mark.parametrize("case", CASES)
def test_later_calls_get_the_stored_winner(rankpin, tmp_path, monkeypatch, case):
    monkeypatch.setenv("RANKPIN_CACHE", str(tmp_path))
    tuned = rankpin("tune", *case.split(), "--dtype", "fp16", "--json")
    (result,) = json.loads(tuned.stdout)["results"]
    candidates = result["candidates"]
    assert not any(each["dropped"] for each in candidates)
    (entry,) = (tmp_path / "tuning").iterdir()
    assert json.loads(entry.read_text())["configuration"] == candidates[0]["configuration"]

    # The winner may be what an untuned call gets anyway.
    outsider = max(candidates, key=lambda each: each["rank"])
    assert outsider["rank"] > 1
    changed = json.loads(entry.read_text()) | {"configuration": outsider["configuration"]}
    entry.write_text(json.dumps(changed))
    assert configuration_in_a_new_process(*CASES[case]) == outsider["configuration"]
