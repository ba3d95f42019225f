import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.draws import RandomCase  # noqa: E402
from support.harness import Workspace, outcome  # noqa: E402
from support.hub_mock import MockHub  # noqa: E402
from support.layouts import OneProcess  # noqa: E402
from support.speech_corpus import add_speech  # noqa: E402

LONG_CASES = 200


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def speech(workspace):
    return add_speech(workspace)


@pytest.fixture(scope="module")
def shared_speech(shared_workspace):
    return add_speech(shared_workspace)


@pytest.fixture(scope="module")
def one_process(shared_workspace):
    return OneProcess(shared_workspace)


@pytest.fixture(scope="module")
def two_ranks(shared_workspace):
    """The outcome of tiny.yaml on two ranks that the program starts itself."""
    return outcome(shared_workspace.train("trainer.devices=2"))


@pytest.fixture(scope="module")
def model_files(shared_workspace):
    """The files of a tiny model with a tokenizer, beside others that no command needs."""
    run = shared_workspace.train(
        "model={arch: llama, num_layers: 1, hidden_size: 8, ffn_hidden_size: 8}", "trainer.max_steps=1"
    )
    shared_workspace.call("export", run.folder, "model")
    files = {path.name: path.read_bytes() for path in (shared_workspace.path / "model").iterdir()}
    return files | {"README.md": b"A model.", "pytorch_model.bin": b"pickle", "onnx/config.json": b"{}"}


@pytest.fixture
def hub(workspace, model_files):
    """A hub with the model acme/tiny-0.1, to which all of the workspace's commands turn."""
    with MockHub(workspace.path / "home/hub") as mock:
        mock.commit = mock.publish("acme/tiny-0.1", model_files)
        workspace.environment |= mock.environment
        yield mock


@pytest.fixture
def shakespeare():
    if "TINY_SHAKESPEARE" not in os.environ:
        pytest.skip("set TINY_SHAKESPEARE to char-rnn's input.txt")
    return Path(os.environ["TINY_SHAKESPEARE"]).resolve()


def pytest_generate_tests(metafunc):
    """Numbers the cases of a random test. Those past its module's QUICK_CASES are long."""
    if "random_case" not in metafunc.fixturenames:
        return
    count, only = metafunc.config.getoption("count"), metafunc.config.getoption("case")
    if only is not None:
        numbers = [only]
    elif count is not None:
        numbers = range(count)
    else:
        quick = metafunc.module.QUICK_CASES
        numbers = [pytest.param(n, marks=[pytest.mark.long] * (n >= quick)) for n in range(LONG_CASES)]
    metafunc.parametrize("random_case", numbers, indirect=True)


@pytest.fixture
def random_case(request, workspace):
    seed, module = request.config.getoption("seed"), request.module.__name__
    print(f"To repeat this case: tools/test --random -k {module} --seed {seed} --case {request.param}")
    print(f"Its files are in {workspace.path}")
    return RandomCase(workspace, (module, seed, request.param))
