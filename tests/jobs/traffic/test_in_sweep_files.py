import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.file.expand import expand
from rankpin.jobs.sweep.file.read import read
from rankpin.jobs.sweep.points import Point


@pytest.fixture
def point(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def point(order, nodes=2):
        (tmp_path / "order.json").write_text(f'{{"format": 1, "nodes": {order}}}')
        (tmp_path / "sweep.yaml").write_text(
            f"nodes: {nodes}\nranks_per_node: 2\nworkloads: [{{kind: command, command: 'true'}}]\n"
            "placement: {mine: {rank-order: order.json, equal: yes}}"
        )
        [found] = expand(read(tmp_path / "sweep.yaml"), False).points
        return found

    return point


def test_a_point_is_tied_to_the_content_of_its_order(point):
    first = point([[3, 0], [1, 2]])
    assert first.config.planner_arguments == ("--equal",)
    assert Point.from_json(first.to_json()).config.shape().order.nodes == ((3, 0), (1, 2))
    assert point([[0, 3], [1, 2]]).id != first.id
    with pytest.raises(RankpinError, match="has changed"):
        first.config.shape()


def test_a_point_of_another_shape_is_refused(point):
    with pytest.raises(RankpinError, match="'mine': the rank order is for 4 ranks on 2 nodes"):
        point([[3, 0], [1, 2]], nodes=[2, 4])
