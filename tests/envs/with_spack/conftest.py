import pytest

from tests.envs.with_spack.driving import copy_checkout, private_scope


@pytest.fixture
def scope(tmp_path):
    return private_scope(tmp_path)


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path)
