"""The model's keys, recomputation, and the layouts of the newer architectures."""

import json
import re

import numpy as np
import pytest

from support.harness import ROOT, needs_simulator, outcome, program_for
from support.layouts import row, train_layout


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("llama-softcap", ranks=2, micro=3, chunk=0.01, head=5),
        row("qwen2-relu2", micro=2, threads=3),
        row("qwen3-wide-heads", ranks=3, micro=1, precision="bf16"),
        row("llama-softcap", device="cuda", ranks=1, micro=4),
        row("qwen3-wide-heads", device="cuda", ranks=2, micro=2, precision="fp16"),
        row("qwen2-relu2", long=True, device="cuda", ranks=2),
    ],
)
def test_a_layout_with_recomputation_matches_one_fp32_process(workspace, one_process, model, settings):
    one_process.assert_matches(train_layout(workspace, model, recompute="full", **settings), model, settings)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("tied", micro=3),
        row("llama-softcap", precision="bf16"),
        row("qwen3-wide-heads", micro=4),
        row("qwen3-wide-heads", long=True, device="cuda", ranks=1, micro=4, precision="bf16"),
    ],
)
def test_recomputation_changes_no_bit(workspace, model, settings):
    kept, selective, full = (
        train_layout(workspace, model, recompute=kind, **settings) for kind in ("none", "selective", "full")
    )
    assert outcome(kept) == outcome(selective) == outcome(full)


def test_recomputation_may_change_on_resume(workspace):
    whole = workspace.train("model.arch=qwen3", "model.dropout=0.1")
    for steps, kind in [(1, "full"), (2, "none"), (4, "selective")]:
        run = workspace.train(
            "model.arch=qwen3",
            "model.dropout=0.1",
            f"trainer.max_steps={steps}",
            f"model.recompute={kind}",
            name="run",
        )
    assert outcome(run) == outcome(whole)


def test_recomputation_saves_memory(workspace):
    def mebibytes(kind):
        run = workspace.train(
            "model={arch: llama, num_layers: 8}",
            "data.seq_length=128",
            "trainer.max_steps=1",
            "trainer.micro_batch_size=6",
            f"model.recompute={kind}",
        )
        return float(re.search(r"^memory +([\d.]+) MiB", run.stdout, re.MULTILINE)[1])

    kept, selective, full = map(mebibytes, ["none", "selective", "full"])
    # Seven layers keep less for each of their 768 tokens: selective recomputation drops 2 * 32 + 128 floats,
    # and full recomputation another 96 + 2 * 32 + 256.
    assert kept - selective == pytest.approx(7 * 768 * 192 * 4 / 2**20, rel=0.1)
    assert selective - full == pytest.approx(7 * 768 * 416 * 4 / 2**20, rel=0.1)


def test_each_architecture_has_its_tensors(workspace):
    def shapes(*overrides):
        state = workspace.train(*overrides, "trainer.max_steps=1").state()
        return {
            name.removeprefix("layers.0."): tensor.shape
            for name, tensor in state.items()
            if ".1." not in name
        }

    llama = shapes("model.arch=llama")
    assert llama["gate.weight"] == llama["up.weight"] == (128, 32)
    assert llama["head.weight"] == (256, 32)
    assert not [name for name in llama if "bias" in name or "position" in name]
    assert shapes("model.arch=qwen2").keys() - llama.keys() == {"query.bias", "key.bias", "value.bias"}
    assert len(shapes("model.arch=llama", "model.attention_bias=true").keys() - llama.keys()) == 4
    qwen3 = shapes("model.arch=qwen3", "model.head_dim=6", "model.num_key_value_heads=1")
    assert [qwen3[f"{name}.weight"] for name in ("query", "key", "key_norm", "attention_output")] == [
        (12, 32),
        (6, 32),
        (6,),
        (32, 12),
    ]


def test_zero_init_outputs_zeroes_the_residual_projections_and_still_learns(workspace):
    start = workspace.train("model.zero_init_outputs=true", "model.bias=false", "optim.lr=0").state()
    zeroed = {name for name, tensor in start.items() if not tensor.any()}
    assert zeroed == {f"layers.{i}.{name}.weight" for i in range(2) for name in ("attention_output", "down")}
    trained = workspace.train("model.zero_init_outputs=true", "model.bias=false").state()
    assert all(np.abs(trained[name]).max() > 1e-3 for name in zeroed)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            "arch: llama, num_attention_heads: 4, num_key_value_heads: 3",
            "num_key_value_heads is 3, which does not divide",
        ),
        ("arch: llama, hidden_size: 30", "rotary positions need an even one"),
        ("arch: qwen3, head_dim: 258", "the most is 256"),
        ("head_dim: 8", "model.head_dim must be"),
        ("rope_theta: 100", "model.rope_theta has no meaning in gpt2"),
        ("arch: llama, rope_scaling: {type: linear}", "factor is required"),
        ("arch: llama, rope_scaling: {factor: 2}", "factor has no meaning"),
        (
            "arch: llama, rope_scaling: {type: llama3, factor: 2, low_freq_factor: 4}",
            "must be above low_freq_factor",
        ),
    ],
)
def test_a_shape_that_cannot_be_is_refused(workspace, keys, message):
    assert message in workspace.refusal(f"model={{{keys}}}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("logit_softcap: 30", "model.logit_softcap is 30"),
        ("arch: llama, activation: relu2", "model.activation is relu2"),
        ("activation: swiglu", "model.activation is swiglu"),
        ("arch: qwen3, bias: true", "model.bias is true"),
        ("arch: qwen2, attention_bias: true", "model.attention_bias is true"),
        ("arch: llama, num_attention_heads: 3, head_dim: 8", "model.num_attention_heads is 3"),
    ],
)
def test_export_refuses_by_name_what_transformers_cannot_express(workspace, keys, message):
    run = workspace.train(f"model={{{keys}}}", "trainer.max_steps=1")
    assert message in workspace.command_error("export", run.folder, "out", writes_no="*out*")


@pytest.mark.parametrize(
    ("arch", "device"),
    [
        ("gpt2", "cpu"),
        ("qwen3", "cpu"),
        pytest.param("gpt2", "cuda", marks=needs_simulator),
        pytest.param("llama", "cuda", marks=[needs_simulator, pytest.mark.long]),
    ],
)
def test_isolated_documents_train_as_they_do_alone(workspace, arch, device):
    records = [
        {"prompt": "abcdefg"[: 1 + i], "completion": "the rank sums"[i : 13 - i // 2]} for i in range(6)
    ]
    (workspace.path / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def train_on(*overrides, **options):
        whole_set = "trainer={max_steps: null, max_epochs: 1, global_batch_size: 6}"
        run = workspace.train(
            f"model.arch={arch}",
            "data={train: records.jsonl, seq_length: 40}",
            whole_set,
            *overrides,
            **options,
        )
        return [run.column(field)[0] for field in ("tokens", "loss", "grad_norm")]

    alone = train_on()
    hardware = (f"trainer.device={device}", "trainer.devices=1", "trainer.precision=fp32")
    program = program_for(device)
    assert train_on(
        "data.pack=true", "data.isolate_documents=true", *hardware, program=program
    ) == pytest.approx(alone, rel=1e-5)
    assert train_on("data.pack=true", "data.isolate_documents=false") != pytest.approx(alone, rel=1e-3)


def test_the_small_llama_config_trains(workspace):
    short = "trainer={device: cpu, max_steps: 1, global_batch_size: 1, limit_val_batches: 1}"
    run = workspace.train(short, "optim.sched.warmup_steps=0", config=ROOT / "configs/llama-small.yaml")
    assert "llama, 853,120 parameters" in run.stdout
