"""Importing and exporting Hugging Face folders."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support import gpt2_oracle as oracle
from support.harness import distance, edit_json


@pytest.fixture
def imported(workspace):
    """A saved model, six samples, and the overrides that train on them at rate 0."""
    model = oracle.random_gpt2()
    model.save_pretrained(workspace.path / "start")
    tokens = np.random.default_rng(2).integers(0, 211, 6 * 16 + 1)
    source = workspace.write_tokens("tokens.bin", tokens)
    overrides = [*oracle.NO_SHAPE, "model.from=start", f"data.train={source}", "optim.lr=0"]
    return model, oracle.loss_of(model, tokens, 16).item(), [*overrides, "trainer.max_steps=2"]


def edit_tensors(workspace, edit):
    path = workspace.path / "start/model.safetensors"
    save_file(edit({name: tensor.clone() for name, tensor in load_file(path).items()}), path)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_steps_at_rate_zero_leave_imported_weights_unchanged(workspace, imported, precision):
    model, loss, overrides = imported
    run = workspace.train(*overrides, f"trainer.precision={precision}", "data.shuffle=false")
    first, second = run.column("loss")
    assert first == second == pytest.approx(loss, rel=1e-5 if precision == "fp32" else 2e-2)
    workspace.call("export", run.folder, "out", "--dtype", "fp32")
    assert (
        distance(oracle.weights_of(oracle.load_gpt2(workspace.path / "out")), oracle.weights_of(model)) == 0
    )


def test_export_rounds_to_the_training_precision_and_guards_its_folder(workspace, imported):
    model, _, overrides = imported
    run = workspace.train(*overrides, "trainer.precision=bf16")
    stdout, _ = workspace.call("export", run.folder, "out")
    assert "step 2" in stdout
    name = "transformer.h.1.mlp.c_fc.weight"
    assert load_file(workspace.path / "out/model.safetensors")[name].equal(
        model.get_parameter(name).bfloat16()
    )

    assert "--force" in workspace.call("export", run.folder, "out", status=2)[1]
    workspace.call("export", run.checkpoints()[-1], "out", "--force", "--dtype", "FP16")
    assert load_file(workspace.path / "out/model.safetensors")[name].equal(model.get_parameter(name).half())
    assert "no such folder" in workspace.call("export", "absent", "other", status=2)[1]


def test_old_files_without_the_prefix_and_with_masks_load(workspace, imported):
    _, loss, overrides = imported
    masks = {
        "h.0.attn.bias": torch.ones(1, 1, 24, 24, dtype=torch.bool),
        "h.0.attn.masked_bias": torch.tensor(-1e4),
    }
    edit_tensors(
        workspace, lambda all: {name.removeprefix("transformer."): t for name, t in all.items()} | masks
    )
    assert workspace.train(*overrides).column("loss")[0] == pytest.approx(loss, rel=1e-5)


def test_sharded_sixteen_bit_files_load(workspace, imported):
    model, _, overrides = imported
    model.bfloat16().save_pretrained(workspace.path / "shards", max_shard_size="20KB")
    assert len(list(workspace.path.glob("shards/*.safetensors"))) > 1
    workspace.call("export", workspace.train(*overrides, "model.from=shards").folder, "out")
    exported = oracle.weights_of(oracle.load_gpt2(workspace.path / "out"))
    assert distance(exported, oracle.weights_of(model.float())) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, 'model_type is "bert"'),
        ({"activation_function": "relu"}, 'activation_function is "relu"'),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx is true"),
        ({"n_layer": 3}, "tensor transformer.h.2.ln_1.weight is missing"),
        ({"n_layer": 1}, "is no part of the GPT-2"),
        ({"n_inner": 81}, "has shape [48, 80]"),
        ({"n_head": 0}, "n_head is 0"),
        ({"tie_word_embeddings": False}, "tensor lm_head.weight is missing"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(workspace, imported, changes, message):
    edit_json(workspace.path / "start/config.json", **changes)
    assert message in workspace.refusal(*imported[2])


def test_a_stored_head_must_equal_the_embedding_it_is_tied_to(workspace, imported):
    edit_tensors(workspace, lambda all: all | {"lm_head.weight": all["transformer.wte.weight"].clone()})
    workspace.train(*imported[2])
    edit_tensors(workspace, lambda all: all | {"lm_head.weight": all["lm_head.weight"] * 2})
    assert "config.json ties them" in workspace.refusal(*imported[2])


def test_settings_that_disagree_with_the_import_are_refused(workspace, imported):
    overrides = imported[2]
    assert "model.hidden_size is 32, but model.from has 48" in workspace.refusal(
        *overrides, "model.hidden_size=32"
    )
    assert "max_position_embeddings is only 24" in workspace.refusal(*overrides, "data.seq_length=25")
    assert "data.tokenizer: bytes" in workspace.refusal(*overrides, "data.train=input.txt")
    workspace.train(*overrides, "data.train=input.txt", "data.tokenizer=bytes")
    weights = workspace.path / "start/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "truncated" in workspace.refusal(*overrides)


def test_a_run_resumes_after_its_starting_model_is_gone(workspace, imported):
    workspace.train(*imported[2], name="run")
    (workspace.path / "start").rename(workspace.path / "elsewhere")
    assert workspace.train(*imported[2], "trainer.max_steps=3", name="run").column("step") == [1, 2, 3]
