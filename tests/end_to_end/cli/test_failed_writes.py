"""Output that cannot be written: a full or closed standard output, a size limit, a failed close."""

import os
import subprocess

import pytest

from support.faults import inject
from support.harness import TRAINER, outcome


def shell(line):
    return ["sh", "-c", line.replace("TRAINER", 'exec "$0" "$@"')]


FULL = shell("TRAINER >/dev/full")


@pytest.fixture(scope="module")
def trained(shared_workspace):
    shared_workspace.train(name="run")
    return shared_workspace


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "--version",
        "keys",
        "completion zsh",
        "plan tiny.yaml --json",
        "data tiny.yaml --step 1",
        "eval tiny.yaml run.dir=run data.val=input.txt",
        "eval tiny.yaml run.dir=run data.val=input.txt trainer.devices=2",
        "export run exported",
        "generate run --prompt a --max-tokens 2",
        "report run --json",
        "tokenize --tokenizer bytes --out tokens input.txt",
        "selftest --device cpu --quick --filter embedding",
    ],
)
def test_a_full_standard_output_fails_the_command(trained, command):
    stderr = trained.call(*command.split(), launcher=FULL, status=1)[1]
    assert stderr.count("error: standard output: cannot write: No space left on device") == 1


@pytest.mark.parametrize("launcher", [FULL, shell("TRAINER >&- <&-")], ids=["full", "closed"])
def test_a_run_that_cannot_print_still_finishes_and_then_says_so(workspace, launcher):
    run = workspace.train(launcher=launcher, status=1)
    assert "error: standard output: cannot write" in run.stderr
    assert run.column("status", "end") == ["finished"]
    assert outcome(run) == outcome(workspace.train())


def test_a_stopped_run_that_cannot_print_keeps_its_status(workspace):
    assert "standard output" in workspace.train("trainer.max_time=0.000001s", launcher=FULL, status=75).stderr


def test_a_reader_that_leaves_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = subprocess.run([TRAINER, "keys"], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_limit_on_file_sizes_is_named(trained):
    limited = shell("ulimit -f 50; TRAINER")
    stderr = trained.call("export", "run", "limited", launcher=limited, status=1)[1]
    assert "model.safetensors: cannot write: File too large (`ulimit -f`" in stderr
    assert not (trained.path / "limited").exists()


def test_a_failure_to_close_the_metrics_file_is_reported(workspace):
    run = workspace.train(env=inject("blip", "close metrics.jsonl 1"), status=1)
    assert "metrics.jsonl: cannot close: Input/output error" in run.stderr
    assert run.saved_steps() == [4]
