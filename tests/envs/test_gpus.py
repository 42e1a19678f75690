import pytest

from rankpin.common.errors import RankpinError
from rankpin.envs.gpus import Device, Gpus, identify, parse, runs_on


@pytest.mark.parametrize(
    ("device", "architecture"),
    [
        (Device("nvidia", "Tesla V100-SXM3-32GB-H"), "70"),
        (Device("nvidia", "NVIDIA A100-SXM4-40GB"), "80"),
        (Device("nvidia", "NVIDIA A10"), "86"),
        (Device("nvidia", "NVIDIA GH200 120GB"), "90"),
        (Device("nvidia", "NVIDIA GB200"), "100"),
        (Device("nvidia", "NVIDIA GB10"), "121"),
        (Device("nvidia", "", 0x20B0), "80"),
        (Device("amd", "", 0x7408), "gfx90a"),
        (Device("amd", "AMD INSTINCT MI200 (MCM) OAM LC MBA HPE C2"), "gfx90a"),
        (Device("amd", "Aqua Vanjaram [Instinct MI300A]"), "gfx942"),
        (Device("amd", "gfx942:sramecc+:xnack-"), "gfx942"),
    ],
)
def test_devices(device, architecture):
    assert identify([device]) == Gpus(device.vendor, (architecture,))


def test_an_unknown_model_is_not_guessed():
    assert identify([Device("nvidia", "NVIDIA RTX A1000")]) == Gpus("nvidia")


def test_the_vendor_with_most_gpus_wins():
    devices = [Device("intel"), Device("nvidia", "B200"), Device("nvidia", "H100")]
    assert identify(devices) == Gpus("nvidia", ("90", "100"))
    assert identify([]) is None


@pytest.mark.parametrize("text", ["sm_90", "SM90", "90", "9.0", "sm_90a", " H100 ", "h100,gh200"])
def test_spellings(text):
    assert parse(text) == Gpus("nvidia", ("90",))


@pytest.mark.parametrize(
    ("text", "message"),
    [("sm_99", "unknown GPU 'sm_99'"), ("", "unknown GPU"), ("h100,mi250x", "mixes GPU vendors")],
)
def test_bad_lists(text, message):
    with pytest.raises(RankpinError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [
        ("80", "86", True),
        ("86", "80", False),
        ("80", "90", False),
        ("90a", "90", True),
        ("100a", "103", False),
        ("100f", "103", True),
        ("100", "120", False),
        ("gfx90a:xnack+", "gfx90a", True),
        ("gfx90a", "gfx942", False),
    ],
)
def test_which_code_runs_where(built, gpu, runs):
    assert runs_on(built, gpu) == runs
