"""The files in configs/."""

import os
import shutil

import numpy as np
import pytest

from harness import ROOT, SIMULATED, needs_simulator

CONFIGS = ROOT / "configs"


@pytest.fixture
def checkout(workspace):
    """The workspace, with a copy of the text that the configs read."""
    shutil.copy(ROOT / "README.md", workspace.path)
    for folder in ("docs", "core", "trainer"):
        shutil.copytree(ROOT / folder, workspace.path / folder)
    return workspace


def test_the_quickstart_runs_again_after_its_text_has_changed(checkout):
    def train(steps):
        short = f"trainer={{device: cpu, max_steps: {steps}, limit_val_batches: 1}}"
        return checkout.train(short, config=CONFIGS / "quickstart.yaml", name="run")

    train(2)
    (checkout.path / "README.md").write_text("Another text.\n" * 50)
    (checkout.path / "docs/new.md").write_text("A new page.\n" * 50)
    assert "already finished" in train(2).stdout
    assert train(3).column("step") == [1, 2, 3]


def test_the_smoke_run_fails_without_a_gpu_or_without_learning(checkout):
    config = CONFIGS / "ci-smoke.yaml"
    assert "cuda" in checkout.train(config=config, env={"CUDA_VISIBLE_DEVICES": ""}, status=1).stderr
    frozen = checkout.train("trainer={device: cpu, max_steps: 2}", "optim.lr=0", config=config, status=4)
    assert "val_loss" in frozen.stderr
    assert "first_loss" not in frozen.stderr


@pytest.mark.long
def test_the_smoke_run_meets_its_expectations(checkout):
    assert (
        checkout.train("trainer.device=cpu", config=CONFIGS / "ci-smoke.yaml").column("loss", "val")[0] < 3.3
    )


@needs_simulator
@pytest.mark.long
def test_the_smoke_run_starts_on_a_simulated_gpu(checkout):
    short = "trainer={max_steps: 1, global_batch_size: 2, limit_val_batches: 1}"
    run = checkout.train(short, "expect.val_loss=null", config=CONFIGS / "ci-smoke.yaml", program=SIMULATED)
    assert "device     cuda" in run.stdout


def test_gpt2_124m_has_its_size(workspace):
    source = workspace.write_tokens("tokens.bin", np.arange(50200, 50257))
    run = workspace.train(
        f"data={{train: {source}, val: null, seq_length: 4}}",
        "model.max_position_embeddings=1024",
        "trainer={device: cpu, max_steps: 1, global_batch_size: 1}",
        "checkpoint.at_end=false",
        config=CONFIGS / "gpt2-124m.yaml",
    )
    assert "124,439,808 parameters" in run.stdout


@pytest.mark.long
@pytest.mark.skipif(
    "TINY_SHAKESPEARE" not in os.environ, reason="set TINY_SHAKESPEARE to char-rnn's input.txt"
)
def test_shakespeare_reaches_its_loss(workspace):
    text = os.path.abspath(os.environ["TINY_SHAKESPEARE"])
    run = workspace.train(f"data.train={text}", config=CONFIGS / "shakespeare.yaml", timeout=3000)
    assert run.column("loss", "val")[-1] <= 1.95
