import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.common.hostlist import format_hosts, parse_hosts

CONF = "ClusterName=test\nSlurmctldHost=localhost\n"


@pytest.mark.parametrize(
    ("hosts", "text"),
    [
        ("n2 n1 n3 n10", "n[1-3,10]"),
        ("nid0099 nid0100 nid1000 login", "login,nid[0099-0100,1000]"),
        ("r1n1 r1n2 r2n1", "r1n[1-2],r2n1"),
    ],
)
def test_hosts_fold_as_in_slurm(hosts, text):
    assert format_hosts(hosts.split()) == text


@given(st.sets(st.text("019a", max_size=4).map("n{}".format), min_size=1, max_size=12))
def test_a_folded_list_names_exactly_its_hosts(hosts):
    assert sorted(parse_hosts(format_hosts(hosts))) == sorted(hosts)


@pytest.mark.needs("scontrol")
@pytest.mark.parametrize(
    "text", ["n1", "gpu[098-101,007],login1", "n[8-11]", "r[1-2]n[01-02]", "a-1.ib,b_2 c3"]
)
def test_lists_expand_as_slurm_expands_them(text, tmp_path, monkeypatch):
    (tmp_path / "slurm.conf").write_text(CONF)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    theirs = subprocess.check_output(["scontrol", "show", "hostnames", text], text=True)
    assert parse_hosts(text) == theirs.split()


def test_a_pasted_list_gives_each_host_once():
    assert parse_hosts(" n[1–2, 4],\r\nn2\xa0n5, ") == ["n1", "n2", "n4", "n5"]


@pytest.mark.parametrize("text", ["", "n[1-", "n[3-1]", "n[]", "../x", "..", "-w", "n1;ls"])
def test_what_is_no_list_is_refused(text):
    with pytest.raises(RankpinError, match="expected a host list"):
        parse_hosts(text)


@pytest.mark.parametrize("text", ["n[1-999999999999]", "r[1-1000]n[1-1000]"])
def test_a_huge_list_is_refused_before_it_is_built(text):
    with pytest.raises(RankpinError, match="limit of 100,000"):
        parse_hosts(text)
