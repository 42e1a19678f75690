import subprocess

import pytest

from rankpin.mapper.binding.program import linked_libraries, links_openmp

pytestmark = pytest.mark.needs("linux", "gcc")


def built(folder, *flags):
    source = "int omp_get_thread_num(void); int main(void) { return omp_get_thread_num(); }"
    subprocess.run(
        ["gcc", "-xc", "-", *flags, "-o", folder / "app"], input=source.encode(), check=True
    )
    return folder / "app"


@pytest.mark.parametrize("position", ["-pie", "-no-pie"])
def test_an_executable_names_its_own_libraries(tmp_path, position):
    app = str(built(tmp_path, "-fopenmp", position))
    assert linked_libraries(app) == ["libgomp.so.1", "libc.so.6"]
    assert links_openmp(app)
    assert not links_openmp("sh")


def test_a_script_or_a_damaged_file_links_nothing(tmp_path):
    app = built(tmp_path, "-fopenmp")
    image = app.read_bytes()
    for content in (b"", b"#!/bin/sh\n", image[:20], image[:200], image[:32] + b"\xff" * 64):
        app.write_bytes(content)
        assert linked_libraries(str(app)) == []
