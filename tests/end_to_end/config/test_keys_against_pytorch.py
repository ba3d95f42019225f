"""A key that changes the maths of a run does what the same setting does in PyTorch."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from support import gpt2_oracle as oracle
from support.data_files import samples
from support.harness import distance

STEPS, RATE = 4, 1e-2
# With the default epsilon, Adam would turn the rounding noise in a key bias's gradient into whole steps.
COMMON = ("data.shuffle=false", "model.max_position_embeddings=16", "optim.eps=1e-5")


@dataclass(frozen=True)
class Recipe:
    """How PyTorch trains. The defaults are those of tiny.yaml with COMMON."""

    batch: int = 6
    length: int = 16
    heads: int = 2
    clip: float = 1.0
    optimizer: type = torch.optim.AdamW
    betas: tuple = (0.9, 0.999)
    eps: float = 1e-5
    weight_decay: float = 0.01


def export(workspace, run):
    folder = run.folder.with_suffix(".exported")
    workspace.call("export", run.folder, folder, "--dtype=fp32")
    return folder


def export_initial_weights(workspace, *overrides):
    return export(workspace, workspace.train(*COMMON, *overrides, "optim.lr=0", "trainer.max_steps=1"))


@pytest.fixture(scope="module")
def start(shared_workspace):
    return export_initial_weights(shared_workspace)


def weights_in(folder):
    return oracle.weights_of(oracle.load_gpt2(folder))


def text_of(workspace):
    return list((workspace.path / "input.txt").read_bytes())


def train_in_pytorch(start, tokens, recipe):
    """Returns the history and the final weights."""
    model = oracle.load_gpt2(start, n_head=recipe.heads)
    arguments = {"betas": recipe.betas, "eps": recipe.eps, "weight_decay": recipe.weight_decay}
    history = oracle.train(
        model, tokens, recipe.length, recipe.batch, [RATE] * STEPS, recipe.optimizer, recipe.clip, **arguments
    )
    return history, oracle.weights_of(model)


def assert_trains_as_pytorch(workspace, run, start, tokens, recipe):
    """Returns the run's final weights."""
    history, expected = train_in_pytorch(start, tokens, recipe)
    assert run.column("loss") == pytest.approx(history.losses, rel=1e-4)
    assert run.column("grad_norm") == pytest.approx(history.norms, rel=1e-4)
    weights = weights_in(export(workspace, run))
    assert distance(weights, expected) < 1e-5
    return weights


CHANGES = {
    "trainer.global_batch_size=5": {"batch": 5},
    "trainer.gradient_clip_val=0": {"clip": 0},
    "model.num_attention_heads=4": {"heads": 4},
    "data.seq_length=8": {"length": 8},
    "optim.name=adam optim.weight_decay=0.01": {"optimizer": torch.optim.Adam},
    "optim.betas=[0.5,0.9]": {"betas": (0.5, 0.9)},
    "optim.eps=1e-3": {"eps": 1e-3},
    "optim.weight_decay=0": {"weight_decay": 0},
}


@pytest.mark.parametrize("overrides", CHANGES)
def test_a_key_changes_the_run_as_it_changes_pytorch_s(workspace, start, overrides):
    run, tokens = workspace.train(*COMMON, *overrides.split()), text_of(workspace)
    weights = assert_trains_as_pytorch(workspace, run, start, tokens, replace(Recipe(), **CHANGES[overrides]))
    # A run that ignored the key would be well outside the tolerance.
    assert distance(weights, train_in_pytorch(start, tokens, Recipe())[1]) > 5e-5


def test_the_defaults_are_pytorch_s(workspace, start):
    assert_trains_as_pytorch(workspace, workspace.train(*COMMON), start, text_of(workspace), Recipe())


def test_bf16_differs_from_pytorch_s_fp32_by_rounding_alone(workspace, start):
    run = workspace.train(*COMMON, "trainer.precision=bf16")
    history, _ = train_in_pytorch(start, text_of(workspace), Recipe())
    assert run.column("loss") == pytest.approx(history.losses, rel=2e-2)
    assert run.column("grad_norm") == pytest.approx(history.norms, rel=2e-2)
    assert run.column("grad_norm") != pytest.approx(history.norms, rel=1e-5)


def shuffled_samples(workspace, *overrides):
    """Cuts the run's samples from the text, at the places that `trainer data` names."""
    shown = samples(workspace, "data.shuffle=true", f"trainer.global_batch_size={STEPS * 6}", *overrides)
    offsets = [int(row["source"].split()[2].replace(",", "")) for row in shown]
    assert len(set(offsets)) == len(offsets) and offsets != sorted(offsets)
    return [text_of(workspace)[offset : offset + 17] for offset in offsets]


def test_a_shuffled_run_trains_on_the_samples_that_it_names(workspace, start):
    run = workspace.train(*COMMON, "data.shuffle=true")
    assert_trains_as_pytorch(workspace, run, start, shuffled_samples(workspace), Recipe())


def test_another_seed_draws_unrelated_weights_and_another_order(workspace, start):
    own_start = export_initial_weights(workspace, "run.seed=1")
    own, usual = weights_in(own_start), weights_in(start)
    for name in (name for name, tensor in own.items() if tensor.ndim == 2):
        # The correlation of n independent pairs has a standard deviation of 1 / √n.
        assert abs(np.corrcoef(own[name].ravel(), usual[name].ravel())[0, 1]) < 4 / own[name].size ** 0.5, (
            name
        )
    order = shuffled_samples(workspace, "run.seed=1")
    assert order != shuffled_samples(workspace)
    run = workspace.train(*COMMON, "data.shuffle=true", "run.seed=1")
    assert_trains_as_pytorch(workspace, run, own_start, order, Recipe())


@pytest.mark.parametrize(
    ("key", "settings"),
    [("model.dropout", ["embd_pdrop", "resid_pdrop"]), ("model.attention_dropout", ["attn_pdrop"])],
)
def test_dropout_raises_the_loss_by_as_much_as_in_pytorch(workspace, key, settings):
    """PyTorch cannot draw our masks, so the means over many masks are compared, on one memorized sample."""
    rate, draws, batch = 0.3, 40, 24
    # With three token ids and no position embedding, only attention tells the model its place.
    sample = np.random.default_rng(0).integers(0, 3, 16)
    tokens = np.append(np.tile(sample, batch), sample[0])
    model = oracle.random_gpt2()
    model.transformer.wpe.weight.data.zero_()
    model.transformer.wpe.weight.register_hook(torch.zeros_like)
    oracle.train(model, np.append(np.tile(sample, 150), sample[0]), 16, 1, [3e-3] * 150, torch.optim.Adam, 1)
    model.save_pretrained(workspace.path / "start")
    ours = workspace.train(
        *oracle.NO_SHAPE,
        "model.from=start",
        f"data.train={workspace.write_tokens('tokens.bin', tokens)}",
        f"trainer={{max_steps: {draws}, global_batch_size: {batch}}}",
        "optim.lr=0",
        f"{key}={rate}",
    ).column("loss")

    def standard_errors_from(their_rate):
        twin = oracle.load_gpt2(workspace.path / "start", **dict.fromkeys(settings, their_rate)).train()
        with torch.no_grad():
            theirs = [oracle.loss_of(twin, tokens, 16).item() for _ in range(draws)]
        return abs(np.mean(ours) - np.mean(theirs)) / np.sqrt((np.var(ours) + np.var(theirs)) / draws)

    assert standard_errors_from(rate) < 4 < min(map(standard_errors_from, (rate - 0.1, rate + 0.1)))
