"""LoRA and QLoRA against PEFT and bitsandbytes, and what ties a run to its base."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig, LlamaForCausalLM

from support.harness import ROOT, Run, edit_json, outcome
from support.lora_oracle import open_adapter, save_adapter, save_base, stream, train_in_peft
from support.model_oracle import assert_logits_match, generate, load
from support.planning import plan

PROMPT = "the rank sums"
EIGHT_RANKS = (
    "trainer.devices=8",
    "parallel={tensor: 2, pipeline: 2, zero_stage: 3, persistence_threshold: 100}",
)


def logits_of(workspace, source, *options):
    return generate(workspace, source, PROMPT, "--tokenizer", "bytes", "--device", "cpu", *options)[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt2", {}),
        ("llama3", {"use_rslora": True, "target_modules": ["q_proj", "v_proj", "down_proj", "lm_head"]}),
        ("qwen3", {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}),
        (
            "gpt2",
            {
                "target_modules": ["c_attn", "mlp.c_proj"],
                "modules_to_save": ["c_fc"],
                "layers_to_transform": [1],
            },
        ),
    ],
)
def test_an_adapter_trains_and_exports_as_in_peft(workspace, name, options):
    save_base(workspace, name)
    save_adapter(workspace, **options)
    samples, overrides = stream(workspace, 10)
    model = open_adapter(workspace)
    losses, norms = train_in_peft(model, samples)
    for layout in ((), EIGHT_RANKS):
        run = workspace.train(*overrides, "lora.from=adapter", *layout)
        assert run.column("loss") == pytest.approx(losses, rel=1e-4)
        assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)

    shutil.rmtree(workspace.path / "adapter")
    logits = logits_of(workspace, run.folder)
    assert_logits_match(logits, model, PROMPT.encode())
    workspace.call("export", run.folder, "merged")
    assert_logits_match(logits, load(workspace.path / "merged"), PROMPT.encode())
    workspace.call("export", run.folder, "exported", "--adapter")
    assert_logits_match(logits, open_adapter(workspace, folder="exported"), PROMPT.encode())


def test_new_adapters_start_as_peft_starts_them_and_are_all_that_a_checkpoint_holds(workspace):
    save_base(workspace, "llama3")
    samples, overrides = stream(workspace, 1)
    run = workspace.train(
        *overrides, "lora={r: 16, target_modules: [q_proj, layers.1.mlp.down_proj]}", "optim.lr=0"
    )
    assert run.column("loss") == pytest.approx(
        train_in_peft(load(workspace.path / "base"), samples)[0], rel=1e-5
    )
    weights = run.state()
    modules = ("layers.0.query", "layers.1.query", "layers.1.down")
    assert weights.keys() == {f"{module}.lora_{half}" for module in modules for half in "ab"}
    for module in modules:
        scaled = weights[f"{module}.lora_a"] * np.sqrt(weights[f"{module}.lora_a"].shape[1])
        assert 0.98 < np.abs(scaled).max() <= 1
        assert (scaled.mean(), scaled.var()) == pytest.approx((0, 1 / 3), abs=0.06)
        assert not weights[f"{module}.lora_b"].any()


def test_an_adapter_on_a_tied_head_is_merged_into_a_head_of_its_own(workspace):
    save_base(workspace, "qwen3")
    run = workspace.train(*stream(workspace, 3)[1], "lora={r: 4, target_modules: lm_head}", "optim.lr=0.1")
    workspace.call("export", run.folder, "merged")
    merged, base = load(workspace.path / "merged"), load(workspace.path / "base")
    assert torch.equal(merged.model.embed_tokens.weight, base.model.embed_tokens.weight)
    assert not torch.equal(merged.lm_head.weight, base.lm_head.weight)
    assert_logits_match(logits_of(workspace, run.folder), merged, PROMPT.encode())


def test_dropout_drops_each_input_of_each_adapter_by_itself_and_only_in_training(workspace):
    """After one step of SGD from B = 0, the change of B is linear in the masked input."""
    save_base(workspace, "llama3")
    settings = (*stream(workspace, 1)[1], "optim={name: sgd, lr: 1}", "optim.betas=null", "optim.eps=null")

    def b_of(dropout, seed=1):
        lora = f"lora={{from: adapter, dropout: {dropout}}}"
        run = workspace.train(*settings, lora, f"run.seed={seed}", "trainer.gradient_clip_val=0")
        return run.state()["layers.1.down.lora_b"]

    save_adapter(workspace, target_modules=["layers.1.mlp.down_proj"])
    tensors = load_file(workspace.path / "adapter/adapter_model.safetensors")
    tensors = {name: tensor * ("lora_A" in name) for name, tensor in tensors.items()}
    save_file(tensors, workspace.path / "adapter/adapter_model.safetensors")
    plain, dropped = b_of(0), [b_of(0.5, seed) for seed in range(16)]
    error_of_one = np.linalg.norm(dropped[0] - plain) / np.linalg.norm(plain)
    # Inputs that are kept are doubled, so the noise is as large as the signal, and averages out.
    assert 0.5 < error_of_one < 2
    assert np.linalg.norm(np.mean(dropped, axis=0) - plain) / np.linalg.norm(plain) < error_of_one / 2.5


@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_nf4_gives_the_values_of_bitsandbytes_in_any_layout(workspace, name):
    save_base(workspace, name)
    expected = load(workspace.path / "base")
    with torch.no_grad():
        for path, weight in expected.named_parameters():
            if weight.ndim == 2 and (".h." in path or ".layers." in path):
                matrix = weight.T if name == "gpt2" else weight
                matrix.copy_(
                    dequantize_4bit(*quantize_4bit(matrix.contiguous(), blocksize=64, quant_type="nf4"))
                )
    expected.save_pretrained(workspace.path / "rounded")
    samples, overrides = stream(workspace, 3)
    untrained = workspace.train(*overrides, "lora={r: 2, base_precision: nf4}", "optim.lr=0")
    workspace.call("export", untrained.folder, "merged")
    ours, theirs = (
        load_file(workspace.path / folder / "model.safetensors") for folder in ("merged", "rounded")
    )
    assert all(torch.equal(ours[path], theirs[path]) for path in theirs)

    save_adapter(workspace)
    losses, norms = train_in_peft(open_adapter(workspace, base="rounded"), samples)
    for layout in ((), EIGHT_RANKS):
        run = workspace.train(*overrides, "lora={from: adapter, base_precision: nf4}", *layout)
        assert run.column("loss") == pytest.approx(losses, rel=1e-4)
        assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)


def test_qlora_of_an_8b_model_is_planned_under_9_gib(workspace):
    """The stored weights are a sparse file, since a plan reads none of them."""
    shape = {
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 8192,
    }
    config = LlamaConfig(**shape)
    config.save_pretrained(workspace.path / "llama")
    header, end = {}, 0
    with torch.device("meta"):
        for name, tensor in LlamaForCausalLM(config).state_dict().items():
            header[name] = {
                "dtype": "BF16",
                "shape": list(tensor.shape),
                "data_offsets": [end, end := end + 2 * tensor.numel()],
            }
    text = json.dumps(header).encode()
    with (workspace.path / "llama/model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    tokens = workspace.write_tokens("tokens.bin", np.zeros(200_000))
    data = f"data={{train: {tokens}, val: null, seq_length: 2048}}"
    arguments = (
        "--ranks",
        1,
        "--gpu-memory",
        "24GiB",
        "model.from=llama",
        data,
        "trainer.micro_batch_size=1",
    )
    result = plan(workspace, *arguments, config=ROOT / "configs/qlora-8b.yaml")
    assert result["stages"][0]["total"]["device"] < 9 * 2**30


def test_a_run_resumes_exactly_and_finds_its_base_by_content(workspace):
    save_base(workspace, "llama3")
    settings = (
        *stream(workspace, 4)[1],
        "lora={r: 4, dropout: 0.2, modules_to_save: norm}",
        "data.val_fraction=0.2",
    )
    unbroken = workspace.train(*settings)
    workspace.train(*settings, "trainer.max_steps=2", name="run")
    (workspace.path / "base").rename(workspace.path / "moved")
    assert (
        "the base of this LoRA run, base, is missing"
        in workspace.train(*settings, name="run", status=2).stderr
    )
    assert "--base PATH" in workspace.command_error("export", "run", "out", writes_no="out")

    load(workspace.path / "moved").save_pretrained(workspace.path / "sharded", max_shard_size="50KB")
    save_base(workspace, "llama3", rms_norm_eps=1e-4, initializer_range=0.03)
    assert "holds other weights" in workspace.train(*settings, name="run", status=2).stderr
    moved = ("model.from=sharded", "checkpoint.allow_changes=[model.from]")
    resumed = workspace.train(*settings, *moved, name="run")
    assert outcome(resumed) == outcome(unbroken)
    scored = json.loads(workspace.call("eval", "run/config.yaml")[0])
    assert scored["loss"] == resumed.column("loss", "val")[-1]
    assert torch.equal(logits_of(workspace, unbroken.folder, "--base", "moved"), logits_of(workspace, "run"))


def test_a_lora_run_can_be_the_start_of_another_run(workspace):
    save_base(workspace, "gpt2")
    overrides = stream(workspace, 2)[1]
    workspace.train(*overrides, "lora.r=4", "optim.lr=0.05", name="first")
    second = workspace.train(*overrides, "model.from=first", "lora.r=2", "optim.lr=0")
    assert torch.allclose(logits_of(workspace, second.folder), logits_of(workspace, "first"), atol=1e-4)


def test_a_stored_run_of_format_3_continues_as_it_did_when_written(workspace):
    """Its base is the stored run of format 1, which has moved together with it."""
    stored = Path(__file__).parents[1] / "checkpoint"
    shutil.copytree(stored / "format_1", workspace.path, dirs_exist_ok=True)
    (workspace.path / "run").rename(workspace.path / "base")
    shutil.copytree(stored / "format_3", workspace.path, dirs_exist_ok=True)
    assert Run(workspace.path / "run").manifest()["version"] == 3
    run = workspace.train("trainer.max_steps=6", config="run/config.yaml", name="run")
    assert "resuming at step 3" in run.stdout
    assert run.column("loss") == pytest.approx(
        json.loads((workspace.path / "continuation.json").read_text()), rel=1e-5
    )


def test_bad_settings_and_foreign_adapters_are_refused_by_name(workspace):
    save_base(workspace, "llama3")
    overrides = stream(workspace, 1)[1]

    def refusal(*more):
        return workspace.refusal(*overrides, *more)

    assert (
        "this model's are q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj, lm_head"
        in refusal("lora={r: 2, target_modules: [c_attn]}")
    )
    assert "put it in lora.modules_to_save" in refusal("lora={r: 2, target_modules: [embed_tokens]}")
    assert "matches no module" in refusal("lora={r: 2, modules_to_save: [wte]}")
    assert "set lora.r" in refusal("lora.base_precision=nf4")
    assert "needs model.from" in workspace.refusal("lora.r=2")
    assert "has no adapter_config.json" in refusal("lora.from=base")
    assert "has no adapters" in workspace.command_error("export", "base", "out", "--adapter", writes_no="out")

    for changes, words in [
        ({"intermediate_size": 80}, "and would have to be [72, 4]"),
        ({"num_hidden_layers": 3}, "layers.2."),
        ({"num_hidden_layers": 1}, "no tensors for model.layers.1."),
    ]:
        save_base(workspace, "llama3", "other", **changes)
        save_adapter(workspace, "other", target_modules=["gate_proj"])
        error = refusal("lora.from=adapter")
        assert "made for another base" in error
        assert words in error

    save_adapter(workspace)
    assert "lora.r differs from that of lora.from, 4" in refusal("lora={from: adapter, r: 8}")
    for option, value in [
        ("use_dora", True),
        ("rank_pattern", {"q_proj": 2}),
        ("init_lora_weights", "pissa"),
        ("bias", "all"),
        ("later_option", 3),
    ]:
        save_adapter(workspace)
        edit_json(workspace.path / "adapter/adapter_config.json", **{option: value})
        assert f"{option} is " in refusal("lora.from=adapter")

    workspace.call("export", workspace.train(*overrides, "lora.r=2").folder, "ours", "--adapter")
    save_base(workspace, "llama3", initializer_range=0.03)
    assert "trained on other weights" in refusal("lora.from=ours")
