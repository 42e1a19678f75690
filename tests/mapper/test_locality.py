import pytest

from rankpin.mapper.locality import gpu_distance, is_far
from tests.mapper.binding.samples import NODE


def test_distance_is_from_the_nearest_cpu():
    distances = [gpu_distance(NODE, NODE.gpus[0], cpus) for cpus in ([0, 12], [6], [0], [99])]
    assert distances == ["local", "package", "remote", None]


@pytest.mark.parametrize(
    ("distances", "far", "far_if_full"),
    [
        ([], False, False),
        (["remote", "local"], False, False),
        (["remote", None], False, False),
        (["remote", "package"], True, False),
        (["remote", "remote"], True, True),
    ],
)
def test_a_rank_is_far_when_every_gpu_is(distances, far, far_if_full):
    assert is_far(distances, local_domain_full=False) == far
    assert is_far(distances, local_domain_full=True) == far_if_full
