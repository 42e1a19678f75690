import pytest

from rankpin.mapper import RankpinError
from rankpin.mapper.ordering.matrix_market import read_traffic
from rankpin.mapper.ordering.rank_order import RankOrder


def matrix(body, kind="coordinate integer general"):
    return f"%%MatrixMarket matrix {kind}\n% a comment\n{body}\n"


CLEAN = matrix("3 3 3\n1 2 10\n2 1 10\n3 2 8")


def read(tmp_path, content):
    (tmp_path / "t.mtx").write_bytes(content.encode() if isinstance(content, str) else content)
    graph = read_traffic(tmp_path / "t.mtx")
    edges = zip(graph.sources.tolist(), graph.targets.tolist(), graph.weights, strict=True)
    return {(one, other): weight for one, other, weight in edges if one < other}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "\n" + CLEAN.upper().replace(" ", "\t").replace("\n", " \n\n"),
        matrix("3 3 5\n1 2 5\n1 2 15\n3 3 99\n% more\n2 3 8\n1 3 0"),
        matrix("3 3 2\n2 1 1e1\n3 2 4.0", "coordinate real symmetric"),
        matrix("3 3\n0\n10\n0\n10\n0\n8\n0\n0\n0", "array real general"),
        matrix("3 3\n0\n10\n0\n0\n4\n0", "array integer symmetric"),
    ],
)
def test_every_form_of_one_matrix(tmp_path, content):
    assert read(tmp_path, content) == {(0, 1): 20, (1, 2): 8}


def test_a_pattern_counts_each_entry_once(tmp_path):
    assert read(tmp_path, matrix("2 2 1\n1 2", "coordinate pattern general")) == {(0, 1): 1}


BAD_MATRICES = {
    "not a Matrix Market file": "0,1\n1,0\n",
    "its field is complex": matrix("2 2 1\n1 2 1 1", "coordinate complex general"),
    "expected its rows, columns, entries": matrix("3 3"),
    "3 × 4, but traffic between ranks is square": matrix("3 4 1\n1 2 5"),
    "9,999,999,999 ranks.*the limits": matrix("9999999999 9999999999 1\n1 2 5"),
    "16,000,000 entries; the limits": matrix("4000 4000", "array real general"),
    "2 entries but declares 3": CLEAN.rpartition("3 2")[0],
    "line 6 should have 3 numbers: '3 2'": CLEAN[:-3],
    "line 5 should have 3 numbers: '2 1 1,5'": CLEAN.replace("2 1 10", "2 1 1,5"),
    r"entry 1 \(0 2 10\) names no rank from 1 to 3": CLEAN.replace("1 2 10", "0 2 10"),
    "entry 3 .* is no amount": CLEAN.replace("2 8", "2 -8"),
    "entry 2 .*nan": CLEAN.replace("2 1 10", "2 1 nan"),
    "no traffic": matrix("3 3 0"),
}


@pytest.mark.parametrize("cause", BAD_MATRICES)
def test_a_bad_matrix_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(RankpinError, match=f"t.mtx: .*{cause}"):
        read(tmp_path, BAD_MATRICES[cause])


BAD_ORDERS = {
    "not JSON": "Traffic between",
    "upgrade rankpin": '{"format": 2, "nodes": [[0]]}',
    "no entry 'nodes'": '{"format": 1, "ranks": []}',
    "not rank 1": '{"format": 1, "nodes": [[0, 2], [2, 3]]}',
    "whole numbers": '{"format": 1, "nodes": [[0, "1"]]}',
    "not a rank order": "[[0, 1]]",
}


@pytest.mark.parametrize("cause", BAD_ORDERS)
def test_a_bad_order_is_refused_with_its_cause(tmp_path, cause):
    (tmp_path / "o.json").write_text(BAD_ORDERS[cause])
    with pytest.raises(RankpinError, match=f"o.json: .*{cause}"):
        RankOrder.load(tmp_path / "o.json")
