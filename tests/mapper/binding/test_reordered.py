import pytest

from rankpin.mapper.binding.reordered import place_in_table, table_of
from rankpin.mapper.ordering.rank_order import RankOrder

TABLE = table_of("Slurm", [3, 2], RankOrder(((4, 0, 2), (3, 1))).places)


def test_each_world_rank_finds_its_local_rank_and_its_nodes_size():
    found = [place_in_table(TABLE, "Slurm", str(rank), "5") for rank in range(5)]
    assert found == [(1, 3), (1, 2), (2, 3), (0, 2), (0, 3)]


@pytest.mark.parametrize(
    ("table", "launcher", "ranks"),
    [
        (TABLE, "torchrun", "5"),
        (TABLE, "Slurm", "2"),
        ("", "Slurm", "0"),
        ("Slurm:1:x", "Slurm", "1"),
    ],
)
def test_a_table_of_another_launch_is_ignored(table, launcher, ranks):
    assert place_in_table(table, launcher, "0", ranks) is None
