import pytest

from rankpin.mapper.binding.library_config import library_files, library_settings


@pytest.mark.parametrize(
    ("variable", "value", "file", "name"),
    [
        ("HOME", "home", "home/.nccl.conf", "NCCL_IB_HCA"),
        ("NCCL_CONF_FILE", "site.conf", "site.conf", "NCCL_IB_HCA"),
        ("HOME", "home", "home/ucx.conf", "UCX_NET_DEVICES"),
        ("HOME", "home", "ucx.conf", "UCX_NET_DEVICES"),
        ("UCX_CONFIG_DIR", "site", "site/ucx.conf", "UCX_NET_DEVICES"),
        ("LD_LIBRARY_PATH", "ucx/lib", "ucx/etc/ucx/ucx.conf", "UCX_NET_DEVICES"),
    ],
)
def test_each_place_that_a_library_reads(tmp_path, monkeypatch, variable, value, file, name):
    monkeypatch.chdir(tmp_path)
    environ, path = {variable: str(tmp_path / value)}, tmp_path / file
    for each in (path, tmp_path / "ucx/lib/libucs.so.0"):
        each.parent.mkdir(parents=True, exist_ok=True)
        each.touch()
    assert path in [tmp_path / each for each in library_files(environ)]
    path.write_text(f"#{name}=mlx5_0\n{name}_OTHER=1\n")
    assert library_settings(environ) == {}
    path.write_text(f"# Not the storage NIC\r\n{name}=^mlx5_2\r\n")
    assert list(library_settings(environ)) == [name]
