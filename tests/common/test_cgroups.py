import pytest

from rankpin.common import procfs
from rankpin.common.cgroups import cpu_quota

V1 = {"cpu/pod/cpu.cfs_quota_us": "250000", "cpu/pod/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, (1.5, "/a")),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "50000 50000"}, (1, "/a/b")),
        ("0::/hosts/name/for/it", {"cpu.max": "200000 100000"}, (2, "")),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpuset:/\n2:cpu,cpuacct:/pod", V1, (2.5, "/cpu/pod")),
        ("2:cpu,cpuacct:/pod", V1 | {"cpu/pod/cpu.cfs_quota_us": "-1"}, None),
    ],
)
def test_the_tightest_quota_counts(tmp_path, monkeypatch, membership, files, quota):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(procfs, "read", lambda *_: f"{membership}\n")
    assert cpu_quota(root=str(tmp_path)) == (quota and (quota[0], f"{tmp_path}{quota[1]}"))
