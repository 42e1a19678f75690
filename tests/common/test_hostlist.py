import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.hostlist import format_hosts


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


@given(st.sets(st.text("019a", max_size=4).map("n{}".format), max_size=12))
def test_a_folded_list_names_exactly_its_hosts(hosts):
    named = []
    for stem, ranges in re.findall(r"(\w+)(?:\[([^]]+)\])?", format_hosts(hosts)):
        for first, last in re.findall(r"(\d+)-?(\d*)", ranges):
            named += [f"{stem}{n:0{len(first)}}" for n in range(int(first), int(last or first) + 1)]
        if not ranges:
            named.append(stem)
    assert sorted(named) == sorted(hosts)
