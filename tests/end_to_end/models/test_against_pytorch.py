"""From the same weights and batches, training matches transformers with torch.optim."""

import math

import numpy as np
import pytest
import torch

from support import gpt2_oracle as oracle
from support.harness import DEVICES, distance, program_for

LENGTH, BATCH, STEPS = 16, 6, 10
# These are the rates of CosineAnnealing from 2e-3 to 2e-4 with two steps of warm-up.
RATES = [2e-3 / 3, 4e-3 / 3] + [2e-4 + 1.8e-3 * (1 + math.cos(math.pi * i / 8)) / 2 for i in range(8)]


def prepare(workspace, **settings):
    model = oracle.random_gpt2(**settings)
    model.save_pretrained(workspace.path / "start")
    tokens = np.random.default_rng(1).zipf(1.3, STEPS * BATCH * LENGTH + 1) % model.config.vocab_size
    overrides = [
        *oracle.NO_SHAPE,
        "model.from=start",
        f"data.train={workspace.write_tokens('tokens.bin', tokens)}",
        "data.shuffle=false",
        f"trainer.max_steps={STEPS}",
        "optim={lr: 2e-3, betas: [0.8, 0.95], eps: 1e-6, weight_decay: 0.2}",
        "optim.sched={name: CosineAnnealing, warmup_steps: 2, min_lr: 2e-4}",
    ]
    return model, tokens, overrides


def train_oracle(model, tokens, optimizer=torch.optim.AdamW, clip=1.0, rates=RATES):
    arguments = {"betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.2}
    return oracle.train(model, tokens, LENGTH, BATCH, rates, optimizer, clip, **arguments)


@pytest.mark.parametrize(
    ("settings", "optimizer", "clip"),
    [
        ({}, "AdamW", 1.0),
        ({"tie_word_embeddings": False, "n_embd": 35, "n_head": 5, "layer_norm_epsilon": 1e-3}, "AdamW", 0),
        ({"n_inner": None}, "Adam", 0.1),
        ({"vocab_size": 50257, "n_embd": 12, "n_layer": 1}, "AdamW", 1.0),
    ],
    ids=["tied", "untied-odd-unclipped", "adam", "padded-vocabulary"],
)
def test_ten_fp32_steps_match(workspace, settings, optimizer, clip):
    model, tokens, overrides = prepare(workspace, **settings)
    start = oracle.weights_of(model)
    run = workspace.train(*overrides, f"optim.name={optimizer}", f"trainer.gradient_clip_val={clip}")
    expected = train_oracle(model, tokens, getattr(torch.optim, optimizer), clip)

    assert run.column("lr") == pytest.approx(RATES, rel=1e-12)
    assert run.column("loss") == pytest.approx(expected.losses, rel=1e-4)
    assert run.column("grad_norm") == pytest.approx(expected.norms, rel=1e-4)
    workspace.call("export", run.folder, "trained")
    exported = oracle.weights_of(oracle.load_gpt2(workspace.path / "trained"))
    assert distance(exported, oracle.weights_of(model)) < 1e-4
    assert distance(exported, start) > 1e-2


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_sixteen_bits_stay_within_two_percent(workspace, precision):
    model, tokens, overrides = prepare(workspace)
    run = workspace.train(*overrides, f"trainer.precision={precision}", "amp.initial_scale=1024")
    expected = train_oracle(model, tokens)
    assert run.column("loss") == pytest.approx(expected.losses, rel=2e-2)
    assert run.column("grad_norm") == pytest.approx(expected.norms, rel=2e-2)
    assert run.column("grad_norm") != pytest.approx(expected.norms, rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_first_gradients_match_tensor_by_tensor(workspace, device):
    """With no momentum and an eps that dwarfs every gradient, a step moves each weight by its gradient."""
    model, tokens, overrides = prepare(workspace)
    start = oracle.weights_of(model)
    plain_descent = "optim={lr: 1e12, eps: 1e9, betas: [0, 0], weight_decay: 0}"
    run = workspace.train(
        *overrides,
        plain_descent,
        "optim.sched=null",
        "trainer.max_steps=1",
        "trainer.gradient_clip_val=0",
        f"trainer={{device: {device}, devices: 1, precision: fp32}}",
        program=program_for(device),
    )
    workspace.call("export", run.folder, "trained")
    moved = oracle.weights_of(oracle.load_gpt2(workspace.path / "trained"))
    expected = train_oracle(model, tokens, clip=0, rates=[0])
    for name, gradient in expected.first_gradients.items():
        error = np.linalg.norm((start[name] - moved[name]) / 1e3 - gradient)
        assert error <= 1e-4 * np.linalg.norm(gradient) + 1e-6 * expected.norms[0], name


def test_a_model_without_biases_scores_the_same_in_transformers(workspace):
    text = np.frombuffer((workspace.path / "input.txt").read_bytes(), dtype=np.uint8).astype(int)
    run = workspace.train("model.bias=false", "data.val_fraction=0.1")
    assert not any(name.endswith("bias") for name in run.state())
    workspace.call("export", run.folder, "trained")
    expected = oracle.loss_of(oracle.load_gpt2(workspace.path / "trained"), text[-400:], LENGTH)
    assert run.column("loss", "val") == pytest.approx([expected.item()], rel=1e-5)


def test_dropout_gradient_is_the_slope_of_the_loss(workspace):
    """PyTorch cannot draw our masks, so a small step down the gradient must lower the loss as it predicts."""
    _, _, overrides = prepare(workspace)
    overrides += [
        "model.dropout=0.3",
        "model.attention_dropout=0.3",
        "optim.sched=null",
        "trainer.max_steps=1",
    ]
    # These settings take a step of 2e-3 times the gradient.
    descent = "optim={lr: 2e6, eps: 1e9, betas: [0, 0], weight_decay: 0}"
    before = workspace.train(*overrides, descent, "trainer.gradient_clip_val=0")
    after = workspace.train(*overrides, f"model.from={before.folder}")
    drop = before.column("loss")[0] - after.column("loss")[0]
    assert drop == pytest.approx(2e-3 * before.column("grad_norm")[0] ** 2, rel=1e-2)
