from dataclasses import replace

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.accept.inventory import recent_xids
from rankpin.jobs.accept.limits import Requirement
from rankpin.jobs.accept.results import FailedTest, NodeResult
from tests.jobs.accept.fleets import burn, gpu, inventory, judged, node, save, simulate

PCI = gpu(3).health.pci


def beside_sound_nodes(result, **settings):
    acceptance = judged([node("a"), node("b"), result], **settings)
    assert [each.verdict for each in acceptance.nodes[:2]] == ["pass", "pass"]
    return acceptance.nodes[2]


def with_gpu(card):
    return replace(inventory(), gpus=[card if i == 3 else gpu(i) for i in range(8)])


def after(**health):
    return node("c", after=with_gpu(gpu(3, **health)))


def before(card):
    return node("c", before=with_gpu(card), after=with_gpu(card))


def burnt(card=None, **evidence):
    return node("c", burns=node("c").burns | {PCI: burn(card or gpu(3), **evidence)})


def having(**parts):
    return node("c", before=inventory(**parts), after=inventory(**parts))


def failing(status, error):
    return node("c", failures=[FailedTest("burn", status, error, None)])


def with_nic(**changes):
    first, *others = inventory().nics
    return having(nics=[replace(first, **changes), *others])


@pytest.mark.parametrize(
    ("result", "verdict", "words"),
    [
        (after(ecc_uncorrected=1), "fail", f"GPU 3 ({PCI}): 1 uncorrected ECC error"),
        (after(ecc_corrected=5), "pass", "5 corrected ECC errors"),
        (after(remap_pending=True), "fail", "remap is pending"),
        (after(remap_failed=True), "fail", "could not be remapped"),
        (after(remapped_rows=2), "pass", "2 remapped rows"),
        (after(pcie_replays=84), "fail", "81 PCIe replays"),
        (after(nvlink_recoveries=1), "fail", "1 NVLink recovery error"),
        (after(nvlinks=17), "fail", "1 NVLink went down"),
        (after(error="NVML says: GPU is lost"), "fail", "lost during the tests"),
        (before(gpu(3, nvlinks=16)), "fail", "16 NVLinks are active, but 18"),
        (before(gpu(3, error="NVML is missing")), "untested", "NVML is missing"),
        (before(gpu(3, ecc_uncorrected=None)), "pass", "not observed"),
        (before(gpu(3, power_limit_watts=500)), "fail", "500, but other nodes have 700"),
        (before(replace(gpu(3), other_processes=["77 python"])), "fail", "process 77 python"),
        (before(replace(gpu(3), throttling=["power brake"])), "fail", "throttled while idle"),
        (burnt(checksum="0badbeef"), "fail", "0badbeef, but of like GPUs most give 5eed5eed"),
        (burnt(throttled={"thermal": 0.4}), "fail", "throttled (thermal) for 40.0%"),
        (burnt(gpu(3, pcie_lanes=8)), "fail", "PCIe x8 under load, not x16"),
        (burnt(gpu(3, pcie_generation=3)), "fail", "generation 3 under load, not 5"),
        (burnt(other_processes=1), "fail", "1 other process used it"),
        (burnt(xids=[94]), "fail", "Xid 94 during"),
        (node("c", burns={}), "untested", "no rank ran on it"),
        (having(logged_xids=[("0000:1b:00", 79)]), "fail", "Xid 79 on 0000:1b:00"),
        (having(logged_xids=[("0000:1b:00", 13)]), "pass", "Xid 13"),
        (having(logged_xids=None), "pass", "earlier Xids were not observed"),
        (having(cores=110), "fail", "cores: 110, but other nodes have 112"),
        (having(memory_bytes=31 << 36), "fail", "memory in GiB: 1984"),
        (having(memory_bytes=4 << 40), "pass", "memory in GiB: 4096"),
        (having(driver="575.57"), "fail", "driver: 575.57, but other nodes have 580.159"),
        (having(has_cupy=False), "untested", "CuPy is missing"),
        (with_nic(up=False), "fail", "NICs up: 7"),
        (with_nic(gigabits=200), "fail", "NIC rate in Gbit/s: 200"),
        (with_nic(pcie_lanes=8), "fail", "NIC PCIe lanes: 8"),
        (node("c", gpus=7), "fail", "GPUs: 7, but other nodes have 8"),
        (failing("failed", "wrong result on GPU 0000:1b:00.0"), "fail", "wrong result on GPU"),
        (failing("failed", "CUDARuntimeError: cudaErrorECCUncorrectable"), "fail", "ECC"),
        (failing("failed", "no usable GPU: cudaErrorInsufficientDriver"), "untested", "not run"),
        (failing("timeout", "no result after 120 s"), "fail", "burn hung"),
        (failing("timeout", "the ranks had not started after 120 s"), "untested", "not started"),
        (NodeResult("c", "Slurm has c as down"), "untested", "down"),
    ],
)
def test_a_fault_decides_the_verdict_of_its_node_alone(result, verdict, words):
    found = beside_sound_nodes(result)
    assert found.verdict == verdict
    assert words in "\n".join(found.notes if verdict == "pass" else found.reasons)


@pytest.mark.parametrize(
    ("usable", "on_bus", "expected", "limited", "verdict"),
    [
        (0, 0, None, False, "pass"),
        (0, 0, 4, False, "untested"),
        (0, 4, None, True, "untested"),
        (0, 4, 0, False, "pass"),
        (3, 4, 4, False, "fail"),
        (3, 4, None, False, "untested"),
        (2, 4, None, True, "pass"),
        (2, 4, 2, False, "pass"),
    ],
)
def test_gpus_that_were_not_tested_are_no_pass(usable, on_bus, expected, limited, verdict):
    parts = inventory(usable, gpus_on_bus=on_bus, gpus_are_limited=limited)
    result = node("a", usable, before=parts, after=parts)
    assert judged([result], gpus_per_node=expected).nodes[0].verdict == verdict


def test_a_waiver_turns_one_kind_of_failure_into_a_note():
    found = beside_sound_nodes(burnt(gpu(3, pcie_lanes=8), xids=[94]), waivers=("pcie x8",))
    assert found.notes == [f"waived: GPU 3 ({PCI}): PCIe x8 under load, not x16"]
    assert found.reasons == [f"GPU 3 ({PCI}): Xid 94 during the burn"]


def test_a_wrong_result_cannot_be_waived():
    found = beside_sound_nodes(failing("failed", "wrong result on GPU 3"), waivers=("GPU",))
    assert found.verdict == "fail"


def test_a_site_says_what_a_lone_node_must_have():
    assert judged([node("a")], site="dgx-h100").nodes[0].verdict == "pass"
    (found,) = judged([node("a", gpus=7)], site="dgx-h100").nodes
    assert "GPUs: 7, but the description has 8" in found.reasons


def one_gpu_at(share):
    return lambda figure: share if (figure.test, figure.part) == ("gemm", "GPU 5") else 1


def test_a_slow_gpu_is_named_even_on_a_lone_node():
    assert judged([node("a", speed=one_gpu_at(0.9))]).nodes[0].reasons == [
        "gemm, GPU 5: 630 Tflop/s is below the limit of 658 Tflop/s,"
        " which is 6.0% under the fleet median of 700 Tflop/s"
    ]
    assert not judged([node("a", speed=one_gpu_at(0.95))]).rejected
    assert not judged([node("a", speed=one_gpu_at(0.9))], tolerance=0.15).rejected


def test_of_two_nodes_the_slower_is_judged():
    acceptance = judged([node("a", 0, speed=lambda _: 0.9), node("b", 0)])
    assert [each.verdict for each in acceptance.nodes] == ["fail", "pass"]


def test_equally_slow_nodes_fail_by_their_model_or_say_that_it_is_unknown():
    known = judged([node(f"n{i}", 2, speed=lambda _: 0.6) for i in range(64)])
    assert known.headline == "64 nodes: 64 fail"
    assert "75% of the 730 Tflop/s expected" in known.nodes[0].reasons[0]
    unknown = judged([node(f"n{i}", 2, "NVIDIA X1", lambda _: 0.6) for i in range(4)])
    assert not unknown.rejected
    assert "NVIDIA X1, so it has only the fleet" in unknown.notes[0]


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("bandwidth >= 400 GB/s", "pass"),
        ("bandwidth >= 401 GB/s", "fail"),
        ("peer-copy >= 1 GB/s", "untested"),
    ],
)
def test_a_requirement_is_met_missed_or_not_measured(rule, verdict):
    assert judged([node("a", 1)], requirements=(rule,)).nodes[0].verdict == verdict


def test_an_earlier_run_judges_each_node_by_its_own_figures(tmp_path):
    save(tmp_path, [node("a", 0), node("b", 0), node("weak", 0, speed=lambda _: 0.9)])
    now = [node(host, 0, speed=lambda _: 0.9) for host in ("a", "weak", "new")]
    a, weak, new = judged(now, baseline=str(tmp_path)).nodes
    assert "under its earlier figure of 400 GB/s" in a.reasons[0]
    assert weak.verdict == "pass"
    assert "under the earlier median" in new.reasons[0]


@pytest.mark.parametrize(
    ("text", "test", "least"),
    [
        ("bandwidth >= 300 GB/s", "bandwidth", 300e9),
        ("Bandwidth>300GB/s", "bandwidth", 300e9),
        ("gpu_bandwidth\xa0≥\xa02,500 GB/s ", "gpu-bandwidth", 2500e9),
        ("copy >= 1 GiB/s", "copy", 2**30),
        ("link >= 200 Gb/s", "link", 25e9),
        ("link >= 200 Gbps", "link", 25e9),
        ("link >= 1e2 gbit/s", "link", 12.5e9),
        ("GEMM >= 0.6 PFLOPS", "gemm", 600e12),
        ("gemm >= 600 Tflop/s", "gemm", 600e12),
    ],
)
def test_requirements_as_people_type_them(text, test, least):
    assert Requirement.parse(text) == Requirement(test, least)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bandwidth", "in quotes"),
        ("bandwidth <= 3 GB/s", "a lower limit"),
        ("bandwith >= 3 GB/s", "did you mean 'bandwidth'"),
        ("bandwidth >= 300", "such as 300 GB/s"),
        ("bandwidth >= 300 gb/s", "such as 300 GB/s"),
        ("bandwidth >= 2,5 GB/s", "such as 300 GB/s"),
        ("gemm >= 300 GB/s", "such as 600 TFLOP/s"),
    ],
)
def test_a_requirement_that_is_wrong_or_ambiguous_is_refused(text, message):
    with pytest.raises(RankpinError, match=message):
        Requirement.parse(text)


def test_only_recent_xids_count():
    log = (
        "[  100.5] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, An uncorrectable double bit error\n"
        "[ 9000.1] NVRM: Xid (PCI:0000:5d:00 GPU-I:01): 79, GPU has fallen off the bus.\n"
    )
    assert recent_xids(log, uptime=10_000) == [("0000:5d:00", 79)]


@pytest.mark.parametrize(
    "scatter", [{"noise": 0.02}, {"noise": 0.0, "lasting": 0.02}], ids=["runs", "parts"]
)
def test_a_tenth_slower_is_caught_among_a_thousand_nodes_with_two_percent_noise(scatter):
    verdicts = [each.verdict for each in simulate(0, 1100, slow=100, gpus=1, **scatter).nodes]
    assert verdicts[:100].count("fail") >= 99
    assert verdicts[100:].count("pass") >= 999
