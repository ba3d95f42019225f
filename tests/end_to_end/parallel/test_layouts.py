"""The layout never changes the result. Each new feature adds rows to these tables.

support/layouts.py defines the models that a row may name, and the short names of its settings.
"""

import itertools
import re

import pytest

from support.harness import assert_close, digests, needs_simulator, outcome
from support.layouts import NO_UPDATE, OPTIMIZERS, row, train_layout

LAYOUTS = [
    row("long", micro=1),
    row("long", micro=3, threads=3, head=5),
    row("long", ranks=2),
    row("long", ranks=2, micro=3, chunk=0.001),
    row("long", ranks=3, micro=1, chunk=0),
    row("long", ranks=3, micro=2, chunk=0.03, overlap=False),
    row("untied", ranks=2, micro=1, chunk=0.00007),
    row("untied", ranks=3, chunk=0),
    row("tied", ranks=2, micro=2, precision="bf16"),
    row("tied", ranks=3, chunk=0.01, precision="fp16"),
    row("tied", device="cuda"),
    row("tied", device="cuda", ranks=2, micro=2, chunk=0.02),
    row("untied", device="cuda", ranks=2, micro=3, chunk=0, head=20),
    row("tied", device="cuda", micro=4, precision="fp16"),
    row("plain-attention", device="cuda", ranks=2, chunk=0.05, precision="bf16"),
    # Tensor-parallel matmuls in parts, and NCCL's registered buffers.
    row("deep", ranks=4, tensor=4, sequence=True, parts=True, recompute="full"),
    row("deep", ranks=4, tensor=2, parts=True, zero=2, micro=3),
    row("llama", ranks=8, tensor=2, pipeline=2, context=2, sequence=True, parts=True, precision="bf16"),
    row("records-qwen3.5", ranks=2, tensor=2, sequence=True, parts=True),
    row("lora-records", ranks=2, tensor=2, sequence=True, parts=True),
    row("distill", ranks=4, tensor=4, sequence=True, parts=True),
    row("deep", device="cuda", ranks=4, tensor=4, sequence=True, parts=True, registered=True),
    row("llama", device="cuda", ranks=4, tensor=2, zero=3, parts=True, registered=True),
    row("llama", device="cuda", ranks=2, tensor=2, split_keys=True, precision="bf16"),
    # GELU and the bias gradients inside cuBLASLt's matmuls.
    row("tied", device="cuda", ranks=2, zero=3, micro=2, gelu=True, bias_sums=True),
    # DPO and distillation.
    row("dpo", ranks=3, micro=1, head=5, zero=2),
    row("dpo", ranks=4, tensor=2, sequence=True, pipeline=2, recompute="full"),
    row("dpo", ranks=4, context=4, micro=2, head=5),
    row("dpo", ranks=2, precision="fp16"),
    row("dpo", device="cuda", ranks=2, micro=2),
    row("dpo-lora", ranks=4, tensor=2, zero=3, head=7),
    row("distill", ranks=3, zero=3, keep=0, micro=1, head=5),
    row("distill", ranks=4, tensor=4, sequence=True, recompute="selective"),
    row("distill", ranks=4, context=2, zero=1),
    row("distill-sparse", ranks=4, expert=2, tensor=2, zero=3),
    row("distill", ranks=2, zero=2, offload="cpu", precision="bf16"),
    row("distill", device="cuda", ranks=1, micro=2),
    row("distill-lora", ranks=4, tensor=2, sequence=True, zero=3, micro=2),
    row("distill-lora", device="cuda", ranks=2, tensor=2),
    # ZeRO and offload, with each optimizer.
    row("tied", group=1000),
    row("tied", ranks=2, zero=1, micro=2, chunk=0.01),
    row("tied", ranks=3, zero=2, micro=1),
    row("tied", ranks=4, zero=3, micro=1, chunk=0.01),
    row("untied", ranks=2, zero=3, keep=0, micro=3, chunk=0, overlap=False, recompute="full"),
    row("frozen", ranks=3, zero=1, offload="cpu", group=5000, micro=2),
    row("frozen", ranks=2, zero=3, precision="bf16"),
    row("tied", optimizer="sgd", offload="nvme", group=7000, micro=3),
    row("untied", optimizer="adam", ranks=4, zero=2, offload="cpu", micro=1),
    row("tied", optimizer="adadelta", ranks=2, zero=3, offload="nvme", group=3001),
    row("tied", optimizer="adamax", ranks=3, offload="cpu", micro=1, group=9000),
    row("tied", optimizer="adagrad", ranks=2, zero=1, offload="nvme", micro=2),
    row("tied", optimizer="rmsprop", ranks=3, zero=2, offload="nvme", group=2000, micro=2),
    row("tied", optimizer="rprop", ranks=2, zero=3, offload="cpu", micro=2),
    row("tied", optimizer="novograd", ranks=4, zero=3, offload="nvme", group=999, chunk=0.005),
    row("tied", optimizer="novograd", ranks=3, micro=2),
    row("tied", optimizer="adafactor", ranks=3, zero=2, chunk=0.004, offload="cpu", group=1500, micro=1),
    row("tied", optimizer="adafactor", ranks=2),
    row("tied", optimizer="adan", ranks=4, zero=1, micro=1),
    row("tied", optimizer="lamb", ranks=3, zero=1, chunk=0.004, offload="nvme", group=4000),
    row("tied", optimizer="fused_adam", ranks=2, zero=2, overlap=False, micro=2),
    row("tied", optimizer="muon", ranks=3, zero=3, chunk=0.01, offload="cpu", group=2500, micro=2),
    row("tied", optimizer="muon", ranks=2, micro=2, precision="bf16"),
    row("tied", optimizer="muon", ranks=2, zero=2, precision="fp16", accumulate32=False),
    row("tied", optimizer="lamb", ranks=2, zero=3, offload="nvme", micro=2, precision="fp16"),
    row("tied", ranks=2, micro=1, precision="bf16", accumulate32=False, chunk=0.01),
    row("tied", ranks=3, zero=1, micro=2, precision="fp16", reduce32=False, moments="bf16"),
    row("tied", ranks=2, zero=3, micro=2, precision="bf16", reduce32=False, offload="cpu", moments="bf16"),
    row("tied", device="cuda", ranks=2, zero=1, micro=2, chunk=0.02),
    row("tied", device="cuda", ranks=3, zero=3, micro=2, offload="cpu", group=4000),
    row("tied", device="cuda", optimizer="adafactor", ranks=2, zero=2, offload="nvme", group=6000),
    row("tied", device="cuda", optimizer="muon", ranks=2, zero=2, precision="bf16", reduce32=False),
    # Tensor and pipeline parallelism.
    row("deep", ranks=2, tensor=2, head=20),
    row("deep-untied", ranks=4, tensor=4, micro=3),
    row("deep", ranks=4, tensor=4, sequence=True, micro=3, head=20, recompute="selective"),
    row("deep", ranks=2, pipeline=2),
    row("deep-untied", ranks=3, pipeline=3, micro=2),
    row("deep", ranks=4, pipeline=4, micro=4),
    row("deep", ranks=3, pipeline=3, virtual=2),
    row("deep-untied", ranks=4, pipeline=2, virtual=3, micro=1, zero=3, chunk=0.02),
    row("deep", ranks=2, pipeline=2, layers="[5,0]", recompute="full"),
    *(
        row("deep", ranks=8, pipeline=2, tensor=2, zero=zero, sequence=zero % 2 == 1, micro=2, chunk=0.01)
        for zero in range(4)
    ),
    row("llama", ranks=4, tensor=2, pipeline=2, sequence=True, recompute="full", offload="cpu"),
    row("qwen2", ranks=4, tensor=2, zero=2, precision="bf16"),
    row("qwen3", ranks=4, tensor=4),
    row("tied", optimizer="muon", ranks=4, tensor=2, zero=1, chunk=0.01),
    row("tied", optimizer="adafactor", ranks=8, tensor=2, pipeline=2, zero=3, offload="nvme", group=1000),
    row("tied", optimizer="lamb", ranks=4, tensor=2, pipeline=2, precision="fp16"),
    row("tied", optimizer="novograd", ranks=4, tensor=2, pipeline=2, sequence=True),
    row("qwen3", device="cuda", ranks=2, tensor=2, sequence=True, head=50),
    row("tied", device="cuda", ranks=2, pipeline=2, virtual=2, micro=2),
    row("tied", device="cuda", ranks=8, pipeline=2, tensor=2, zero=3, micro=2),
    row("frozen-bottom", ranks=3, pipeline=3, virtual=2, micro=2),
    row("frozen-bottom", ranks=8, pipeline=2, tensor=2, zero=3, sequence=True, micro=2, recompute="full"),
    row("frozen-bottom", ranks=3, zero=2, offload="nvme", micro=1, precision="fp16"),
    row("frozen-bottom", device="cuda", ranks=4, pipeline=2, zero=1, micro=2),
    row("frozen-matrices", ranks=4, tensor=2, zero=3, sequence=True, recompute="selective"),
    row("frozen-matrices", ranks=4, tensor=2, pipeline=2, micro=2, precision="bf16"),
    row("frozen-matrices", device="cuda", ranks=2, zero=3, keep=0, micro=2),
    # Windows, soft caps, norms after a branch or over all heads, parallel residuals and the delta rule.
    row("gemma2", ranks=4, tensor=2, sequence=True, zero=3, recompute="full", micro=2),
    row("gemma2", ranks=2, pipeline=2, recompute="selective", precision="bf16"),
    row("gemma2", device="cuda", ranks=2, tensor=2, precision="fp16"),
    row("gemma3", device="cuda", ranks=1, micro=4, precision="bf16"),
    row("olmo3", ranks=4, tensor=4, sequence=True, recompute="selective"),
    row("olmo3", optimizer="lamb", ranks=4, tensor=2, zero=2, recompute="full"),
    row("olmo3", device="cuda", ranks=2, tensor=2),
    row("granite", ranks=4, tensor=2, pipeline=2, sequence=True),
    row("neox", ranks=2, tensor=2, sequence=True, recompute="full"),
    row("neox", ranks=3, zero=3, recompute="selective", micro=1),
    row("qwen3.5", ranks=8, tensor=2, pipeline=2, zero=3, sequence=True, micro=2),
    row("qwen3.5", optimizer="muon", ranks=2, tensor=2, recompute="selective", threads=2),
    row("qwen3.5", ranks=2, zero=1, recompute="full", precision="bf16"),
    row("qwen3.5", device="cuda", ranks=2, tensor=2, micro=4),
    row("records-qwen3.5", ranks=4, tensor=2, sequence=True, micro=2),
    row("lora-qwen3.5", ranks=4, tensor=2, zero=3),
    # Experts, alone and spread over ranks.
    row("sparse", micro=1, threads=3, recompute="selective"),
    row("sparse", ranks=2, expert=2, chunk=0.003),
    row("sparse", ranks=4, expert=2, chunk=0, micro=1),
    row("sparse", ranks=4, expert=4, zero=2, micro=1, recompute="full", overlap=False),
    row("sparse", ranks=6, expert=2, zero=3, keep=100, chunk=0.002, offload="nvme", group=3000),
    row("sparse", ranks=8, expert=2, tensor=2, pipeline=2, sequence=True, zero=1, micro=1),
    row("sparse", optimizer="muon", ranks=8, expert=2, tensor=2, zero=1),
    row("sparse", optimizer="muon", ranks=2, expert=2, zero=3),
    row("sparse", optimizer="lamb", ranks=4, expert=2, context=2, zero=2),
    row("sparse", device="cuda", ranks=1, micro=3),
    row("sparse", device="cuda", ranks=4, expert=2, zero=3, keep=100, micro=1),
    row("sparse-all", ranks=4, expert=2, zero=2, precision="bf16", accumulate32=False),
    row("sparse-all", ranks=2, expert=2, precision="fp16", reduce32=False),
    row("sparse-all", device="cuda", ranks=2, expert=2, zero=1, precision="bf16"),
    row("records-shared", ranks=3, expert=3, micro=1, zero=3, keep=0),
    row("records-shared", ranks=8, expert=2, tensor=2, context=2, sequence=True, recompute="full"),
    row("records-shared", device="cuda", ranks=4, expert=2, pipeline=2, micro=2),
    row("frozen-experts", ranks=4, expert=2, zero=3, keep=100),
    row("frozen-experts", ranks=2, expert=2, offload="cpu"),
    row("lora-sparse", ranks=8, expert=2, tensor=2, zero=3, keep=0),
    row("lora-sparse", device="cuda", ranks=2, expert=2),
    # Context parallelism. "llama" has two key heads.
    row("tied", ranks=2, context=2, micro=3, head=5),
    row("deep", ranks=4, context=4, zero=3, micro=1),
    row("deep", ranks=8, context=2, tensor=2, pipeline=2, micro=2),
    row("llama", ranks=4, context=4, zero=1, recompute="full"),
    row("llama", ranks=8, context=2, tensor=2, pipeline=2, sequence=True, micro=2),
    row("llama", ranks=6, context=2, zero=2, precision="bf16"),
    row("qwen3", optimizer="muon", ranks=8, context=8, zero=1),
    row("gemma2", ranks=4, context=4, recompute="selective"),
    row("olmo3", ranks=4, context=2, tensor=2),
    row("records", ranks=4, context=2, micro=2, head=7),
    row("records-packed", ranks=2, context=2, zero=3),
    row("records-llama", ranks=4, context=4, micro=3),
    row("lora", ranks=4, context=2, tensor=2, sequence=True, head=20),
    row("lora-records", ranks=2, context=2, head=5),
    row("tied", device="cuda", ranks=2, context=2, micro=3),
    row("records", device="cuda", ranks=4, context=2, zero=3, micro=2),
    row("gemma3", device="cuda", ranks=2, context=2, precision="bf16"),
    # Records without padding, and adapters.
    row("records", ranks=3, zero=3, micro=1),
    row("records", ranks=4, tensor=2, pipeline=2, sequence=True, micro=2, head=7),
    row("records-llama", ranks=4, pipeline=2, virtual=2, zero=2, micro=1, recompute="full"),
    row("records-packed", ranks=4, tensor=2, zero=1, precision="bf16"),
    row("records", device="cuda", ranks=4, tensor=2, sequence=True, micro=2),
    row("records-llama", device="cuda", ranks=2, pipeline=2, micro=3, precision="bf16"),
    row("lora", ranks=8, tensor=2, pipeline=2, zero=3, sequence=True, micro=2, head=20),
    row("lora", ranks=3, zero=2, offload="nvme", micro=1, recompute="full", precision="fp16"),
    row("lora", optimizer="muon", ranks=4, tensor=2, zero=1),
    row("lora", device="cuda", ranks=2, tensor=2, micro=4),
    row("lora-records", ranks=4, tensor=2, sequence=True, zero=3, micro=2, head=5, recompute="selective"),
    row("lora-records", device="cuda", ranks=2, micro=2, precision="bf16"),
    row("lora-nf4", ranks=8, tensor=4, zero=3, keep=0, micro=2, chunk=0.001),
    row("lora-nf4", ranks=4, pipeline=2, zero=1, precision="bf16"),
    row("lora-nf4", device="cuda", ranks=4, tensor=2, zero=3),
    row("joined", ranks=3, zero=2, micro=1),
    row("joined", ranks=4, tensor=2, pipeline=2, micro=2),
    # The short last step of each epoch has fewer samples than there are ranks or stages.
    row("short-epochs", ranks=3, zero=3, micro=1),
    row("short-epochs", ranks=4, pipeline=2, virtual=2, tensor=2, sequence=True, micro=2),
    row("short-epochs", device="cuda", ranks=2, pipeline=2, micro=2),
    *(
        row(
            "tied",
            long=True,
            optimizer=optimizer,
            ranks=1 + n % 4,
            zero=zero,
            offload=offload,
            micro=1 + n % 3,
            group=5000,
            precision=["fp32", "fp32", "bf16", "fp32", "fp16"][n % 5],
        )
        for i, optimizer in enumerate(OPTIMIZERS)
        for j, (zero, offload) in enumerate(itertools.product(range(4), ["none", "cpu", "nvme"]))
        for n in [i + j]
    ),
    *(
        row(
            "tied",
            long=True,
            optimizer=optimizer,
            ranks=8,
            tensor=2,
            pipeline=2,
            zero=i % 4,
            sequence=i % 3 == 0,
        )
        for i, optimizer in enumerate(OPTIMIZERS)
    ),
    *(
        row(model, long=True, ranks=ranks, micro=micro, chunk=chunk)
        for model, ranks, micro, chunk in itertools.product(
            ["long", "untied"], [2, 3, 4, 8], [1, 2, 7], [0, 0.002, 9]
        )
    ),
    *(
        row("untied", long=True, device="cuda", ranks=ranks, micro=2, chunk=0.01, precision=precision)
        for ranks, precision in itertools.product([1, 2, 3], ["fp32", "bf16", "fp16"])
    ),
]


@pytest.mark.parametrize(("model", "settings"), LAYOUTS)
def test_a_layout_matches_one_fp32_process(workspace, one_process, model, settings):
    one_process.assert_matches(train_layout(workspace, model, **settings), model, settings)


def test_the_initial_weights_are_the_same_bits_in_every_layout(workspace):
    layouts = [{}, {"ranks": 3, "zero": 3, "offload": "nvme"}, {"ranks": 4, "tensor": 2, "pipeline": 2}]
    weights = [
        digests({"weights": train_layout(workspace, "deep", *NO_UPDATE, **each).state()}) for each in layouts
    ]
    assert weights[0] == weights[1] == weights[2]


@pytest.mark.parametrize(
    "optimizer",
    [
        "adamw",
        "adafactor",
        pytest.param("novograd", marks=pytest.mark.long),
        pytest.param("muon", marks=pytest.mark.long),
    ],
)
def test_a_checkpoint_goes_on_in_any_other_layout(workspace, optimizer):
    layouts = [
        {"ranks": 8, "tensor": 2, "pipeline": 2, "zero": 3},
        {},
        {"ranks": 8, "tensor": 2, "pipeline": 2, "zero": 1, "sequence": True},
        {"ranks": 3, "zero": 2, "offload": "nvme", "group": 3000},
        {"ranks": 4, "tensor": 4, "offload": "cpu"},
        {"ranks": 2, "zero": 3},
    ]

    def until(step, **settings):
        overrides = (f"trainer.max_steps={step}", "optim.sched=null", "trainer.val_check_interval=1")
        return train_layout(workspace, "deep", *overrides, optimizer=optimizer, **settings)

    for step, settings in enumerate(layouts, 1):
        run = until(step, name="relay", **settings)
    assert_close(run, until(len(layouts)))


def test_a_checkpoint_goes_on_with_any_other_expert_and_context_degree(workspace):
    layouts = [
        {"ranks": 4, "expert": 4, "zero": 3},
        {"ranks": 4, "context": 4, "zero": 1},
        {"ranks": 8, "expert": 2, "context": 2, "tensor": 2},
        {},
        {"ranks": 6, "expert": 2, "zero": 2, "offload": "cpu"},
    ]

    def until(step, **settings):
        overrides = (f"trainer.max_steps={step}", "optim.sched=null", "trainer.val_check_interval=1")
        return train_layout(workspace, "sparse", *overrides, **settings)

    for step, settings in enumerate(layouts, 1):
        run = until(step, name="relay", **settings)
    assert_close(run, until(len(layouts)))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("sparse", device="cuda", ranks=4, expert=2, zero=2, micro=1),
        row("long", threads=3),
        row("long", ranks=2, micro=2, chunk=0.004),
        row("long", ranks=3, chunk=0, precision="bf16"),
        row("long", ranks=3, micro=1, chunk=0.0301),
        row("tied", ranks=3, zero=3, micro=1, chunk=0.01, offload="nvme", group=3000),
        row("tied", device="cuda", ranks=2, micro=2, chunk=0.0101),
        row("tied", device="cuda", ranks=2, zero=2, micro=2, chunk=0.02, precision="fp16"),
    ],
)
def test_overlap_and_repetition_change_no_bit(workspace, model, settings):
    # The seed reorders the simulator's streams and threads.
    first, again, serial = (
        train_layout(workspace, model, env={"CUDA_SIM_SEED": str(seed)}, overlap=overlap, **settings)
        for seed, overlap in enumerate([True, True, False])
    )
    assert outcome(first) == outcome(again) == outcome(serial)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("tied", device="cuda", micro=4, precision="fp16"),
        row("tied", device="cuda", ranks=2, pipeline=2, micro=3),
        row("plain-attention", device="cuda", ranks=2, micro=2, precision="bf16"),
    ],
)
def test_cuda_graphs_change_no_bit(workspace, model, settings):
    replayed, launched = (
        train_layout(workspace, model, graphs=graphs, **settings) for graphs in (True, False)
    )
    assert outcome(replayed) == outcome(launched)
    assert replayed.records("val") == launched.records("val")


def test_the_wait_for_communication_is_logged(workspace):
    run = train_layout(workspace, "tied", ranks=2, overlap=False)
    assert "after the backward pass" in run.stdout
    assert all(0 < record["comm_wait_ms"] < record["step_ms"] for record in run.records("train"))


@needs_simulator
@pytest.mark.parametrize("number", [1, 2, 3, 4], ids=["gradients", "their-sum", "norm", "its-sum"])
def test_a_run_without_one_of_its_stream_waits_is_noticed(workspace, one_process, number):
    """With one gradient bucket a step has four stream waits, which the ids name in order."""

    def is_wrong(seed):
        fault = {
            "CUDA_SIM_IGNORE_WAITS": str(number),
            "CUDA_SIM_WAIT_PERIOD": "4",
            "CUDA_SIM_SEED": str(seed),
        }
        run = train_layout(workspace, "tied", env=fault, status=None, device="cuda", ranks=2)
        norms, expected = run.column("grad_norm"), one_process.run("tied").column("grad_norm")
        # The fault is noticed if the norms are wrong or the run reports bad numbers. A crash does not count.
        if norms != pytest.approx(expected[: len(norms)], rel=1e-4) or re.search(
            "not finite|differ", run.stderr
        ):
            return True
        assert len(norms) == len(expected), run.stderr
        return False

    assert any(map(is_wrong, range(8)))


@pytest.mark.parametrize("samples", [2, 4, 13])
def test_an_epoch_of_any_size_ends_with_each_sample_counted_once(workspace, samples):
    source = workspace.write_tokens("few.bin", [n * n % 61 for n in range(16 * samples + 1)])
    epochs = ("trainer.max_steps=null", "trainer.max_epochs=1", f"data.train={source}", "model.vocab_size=61")
    run = workspace.train(*epochs, "trainer.devices=3", "trainer.micro_batch_size=1", "parallel.zero_stage=2")
    assert run.column("tokens")[-1] == 16 * samples
    assert_close(run, workspace.train(*epochs))
