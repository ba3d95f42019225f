import pytest

pytest.register_assert_rewrite("harness")

from harness import Workspace  # noqa: E402


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("shared"))
