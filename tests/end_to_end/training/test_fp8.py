"""trainer.precision: fp8."""

import subprocess

import numpy as np
import pytest
import torch

from support.harness import ROOT, SIMULATED, assert_close, distance, needs_simulator, outcome, program_for
from support.planning import device_bytes, plan

# The tiny model's layers are too narrow for FP8.
WIDE = (
    "model.hidden_size=128",
    "model.ffn_hidden_size=160",
    "model.num_attention_heads=4",
    "model.vocab_size=131",
)
FP8 = (*WIDE, "trainer.precision=fp8")
FORMATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("largest", [448, 450, 57344, 57600, 1, 3e-9])
def test_every_bf16_value_is_rounded_as_pytorch_rounds_it(name, largest):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float()
    values = values[values.abs() <= largest]
    command = [ROOT / "bazel-bin/tests/support/round_to_fp8", name]
    output = subprocess.run(command, input=values.numpy().tobytes(), capture_output=True, check=True).stdout
    scale = 2 ** np.ceil(np.log2(values.max().item() / torch.finfo(FORMATS[name]).max))
    assert np.frombuffer(output[:4], np.float32)[0] == scale
    assert output[4:] == (values / scale).to(FORMATS[name]).view(torch.uint8).numpy().tobytes()


def first_gradients(workspace, *overrides, **options):
    """After one step of Adam, the first moments are in proportion to the gradients."""
    return workspace.train(*overrides, "trainer.max_steps=1", **options).state("exp_avg")


@pytest.mark.parametrize("arch", ["gpt2", "llama"])
def test_gradients_differ_from_those_of_bf16_by_the_rounding_of_fp8(workspace, arch):
    plain, rounded = (
        first_gradients(workspace, *WIDE, f"model.arch={arch}", f"trainer.precision={name}")
        for name in ("bf16", "fp8")
    )
    # E5M2 rounds a value by up to an eighth, and bf16 by 2^-8.
    for name in ("layers.0.value.weight", "layers.1.down.weight", "token_embedding.weight"):
        assert 2**-8 < distance({name: rounded[name]}, {name: plain[name]}) < 1 / 8, name


@needs_simulator
@pytest.mark.parametrize("arch", ["gpt2", "llama"])
def test_a_simulated_gpu_agrees_with_the_emulation(workspace, arch):
    short = (
        *FP8,
        f"model.arch={arch}",
        "model.num_layers=1",
        "trainer.global_batch_size=1",
        "data.seq_length=13",
    )
    on_gpu = ("trainer.device=cuda", "trainer.devices=1")
    run = workspace.train(*short, *on_gpu, program=SIMULATED)
    assert_close(run, workspace.train(*short), "bf16")
    assert run.records("train")[-1]["graph_launches"] > 0
    cpu, bf16 = (
        first_gradients(workspace, *short),
        first_gradients(workspace, *short, "trainer.precision=bf16"),
    )
    assert distance(first_gradients(workspace, *short, *on_gpu, program=SIMULATED), cpu) < distance(bf16, cpu)


@needs_simulator
def test_a_gpu_without_fp8_is_refused_by_name(workspace):
    message = workspace.refusal(
        *FP8, "trainer.device=cuda", "trainer.devices=1", program=SIMULATED, env={"CUDA_SIM_CAPABILITY": "80"}
    )
    assert "trainer.precision is fp8, which Simulated GPU" in message


@pytest.mark.parametrize(
    "layout",
    [
        ("trainer.micro_batch_size=1", "model.recompute=full"),
        ("trainer.devices=8", "parallel={tensor: 2, sequence: true, pipeline: 2, zero_stage: 3}"),
        ("trainer.devices=4", "parallel={context: 2, expert: 2}"),
        ("trainer.devices=2", "parallel={tensor: 2, sequence: true, async_tensor: true}"),
    ],
)
def test_layouts_agree_as_closely_as_16_bits_must(workspace, layout):
    # The rate is that of the table of layouts. At the tiny config's own, bf16 layouts drift apart too.
    sparse = (*FP8, "model={arch: qwen2_moe, num_experts: 2}", "optim.lr=2e-3")
    run = workspace.train(*sparse, *layout)
    assert "in bf16: router, experts, head" in run.stdout and "shared_expert.down" in run.stdout
    assert_close(run, workspace.train(*sparse), "bf16")


def test_recomputing_and_resuming_change_no_bit(workspace):
    whole = workspace.train(*FP8, "trainer.max_steps=4")
    first = workspace.train(*FP8, "trainer.max_steps=2", "model.recompute=full")
    resumed = workspace.train(
        "trainer.max_steps=4", config=first.folder / "config.yaml", name=first.folder.name
    )
    assert outcome(resumed) == outcome(whole)
    first = workspace.train(*FP8, "trainer.max_steps=2")
    automatic = workspace.train(
        *WIDE, "trainer.precision=auto", "trainer.max_steps=4", name=first.folder.name
    )
    assert outcome(automatic) == outcome(whole)
    changed = workspace.train(*WIDE, "trainer.precision=bf16", name=whole.folder.name, status=2)
    assert "trainer.precision" in changed.stderr


@pytest.mark.parametrize(
    "layout",
    [
        ("model.recompute=selective",),
        ("trainer.devices=4", "parallel={pipeline: 2, zero_stage: 1}"),
        pytest.param(
            (
                "trainer={device: cuda, devices: 1, global_batch_size: 2}",
                "model.num_layers=1",
                "data.seq_length=3",
            ),
            marks=needs_simulator,
        ),
    ],
)
def test_keeping_the_rounded_weights_changes_no_bit(workspace, layout):
    program = program_for("cuda" if "cuda" in layout[0] else "cpu")
    kept, rounded_anew = (
        workspace.train(
            *FP8, *layout, "trainer.micro_batch_size=1", f"trainer.keep_fp8_weights={flag}", program=program
        )
        for flag in ("true", "false")
    )
    assert outcome(kept) == outcome(rounded_anew)


def test_weights_are_rounded_once_a_step_and_norms_and_activations_round_their_own_results(workspace):
    settings = (
        *FP8,
        "model.arch=llama",
        "trainer={global_batch_size: 6, micro_batch_size: 2}",
        "data.seq_length=16",
    )
    result = plan(workspace, *settings)
    layers, tokens, width, hidden = 2, 6 * 16, 128, 160
    weights = layers * (4 * width**2 + 3 * width * hidden)
    moved = {name: kernel["bytes"] for name, kernel in result["floor"]["kernels"].items()}
    # Each of two passes reads 2 bytes, and a copy of the codes takes 1. The cast takes attention's output
    # twice, the gradient of its input, and the gradient of the residual stream twice.
    cast = 2 * (4 + 1) * width + (4 + 2) * (3 * width + 2 * width)
    assert moved["fp8_cast"] == (4 + 2) * weights + layers * tokens * cast
    assert moved["activation_forward"] == layers * tokens * hidden * (2 * 4 + 2)
    assert moved["activation_backward"] == layers * tokens * hidden * (2 * 6 + 4)
    assert device_bytes(result, "FP8 weights") == pytest.approx(2 * weights, rel=0.01)


def test_the_backward_pass_keeps_one_byte_of_what_norms_and_activations_make(workspace):
    settings = (*WIDE, "model.arch=llama", "trainer.micro_batch_size=4", "data.seq_length=16")

    def bytes_of_a_layer(precision):
        few, more = (
            plan(workspace, *settings, f"trainer.precision={precision}", f"model.num_layers={layers}")
            for layers in (2, 3)
        )
        return device_bytes(more, "activations") - device_bytes(few, "activations")

    # Three scales take 256 bytes each.
    assert bytes_of_a_layer("bf16") - bytes_of_a_layer("fp8") == 4 * 16 * (2 * 128 + 160) - 3 * 256


def test_a_plan_names_fp8_and_refuses_a_gpu_without_it(workspace):
    assert plan(workspace, *FP8, "--gpu=l40s")["precision"] == "fp8"
    _, message = workspace.call("plan", "tiny.yaml", *FP8, "--gpu=a100", status=2)
    assert "trainer.precision is fp8, which NVIDIA A100 lacks" in message


def test_a_plan_says_when_only_the_kept_weights_do_not_fit(workspace):
    job = (
        ROOT / "configs/llama3-8b.yaml",
        "--gpu=rtx5090",
        "trainer.precision=fp8",
        'optim.groups=[{match: "layers.31.*", freeze: false}, {match: "*", freeze: true}]',
    )
    _, message = workspace.call("plan", *job, status=2)
    assert "trainer.keep_fp8_weights=false" in message
    workspace.call("plan", *job, "trainer.keep_fp8_weights=false")


def test_adapters_train_on_a_quantized_base(workspace):
    workspace.train(*WIDE, name="base")
    lora = ("model=null", "model.from=base", "lora={r: 4, base_precision: nf4}")
    run, plain = (workspace.train(*lora, f"trainer.precision={name}") for name in ("fp8", "bf16"))
    assert "in bf16: adapters, head" in run.stdout
    assert run.column("loss") == pytest.approx(plain.column("loss"), rel=2e-2)
    assert run.column("loss") != plain.column("loss")


def test_a_model_that_is_too_narrow_says_so_and_trains_in_bf16(workspace):
    run = workspace.train("trainer.precision=fp8")
    assert "in FP8: no matmul" in run.stdout
    notes = ["".join(plan(workspace, *settings)["notes"]) for settings in (("trainer.precision=fp8",), FP8)]
    assert ["no matmul runs in FP8" in text for text in notes] == [True, False]
    assert outcome(run) == outcome(workspace.train("trainer.precision=bf16"))


@pytest.mark.long
def test_fp8_ends_within_two_percent_of_bf16_on_shakespeare(workspace, shakespeare):
    rounded, plain = (
        workspace.train(
            f"data.train={shakespeare}",
            f"trainer.precision={name}",
            config=ROOT / "configs/shakespeare.yaml",
            timeout=3000,
        ).column("loss", "val")[-1]
        for name in ("fp8", "bf16")
    )
    assert rounded == pytest.approx(plain, rel=0.02)
