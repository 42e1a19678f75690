import subprocess

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.slurm.hostlist import expand

CONF = "ClusterName=test\nSlurmctldHost=localhost\n"


@pytest.mark.needs("scontrol")
@pytest.mark.parametrize(
    "text", ["n1", "gpu[098-101,007],login1", "n[8-11]", "r[1-2]n[01-02]", "a-1.ib,b_2 c3"]
)
def test_lists_expand_as_slurm_expands_them(text, tmp_path, monkeypatch):
    (tmp_path / "slurm.conf").write_text(CONF)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    theirs = subprocess.check_output(["scontrol", "show", "hostnames", text], text=True)
    assert expand(text) == theirs.split()


def test_a_pasted_list_gives_each_host_once():
    assert expand(" n[1–2, 4],\r\nn2\xa0n5, ") == ["n1", "n2", "n4", "n5"]


@pytest.mark.parametrize("text", ["", "n[1-", "n[3-1]", "n[]", "../x", "..", "-w", "n1;ls"])
def test_what_is_no_list_is_refused(text):
    with pytest.raises(RankpinError, match="expected a host list"):
        expand(text)


@pytest.mark.parametrize("text", ["n[1-999999999999]", "r[1-1000]n[1-1000]"])
def test_a_huge_list_is_refused_before_it_is_built(text):
    with pytest.raises(RankpinError, match="limit of 100,000"):
        expand(text)
