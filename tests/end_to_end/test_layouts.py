"""The layout never changes the result. Each new feature adds rows to these tables."""

import functools
import itertools

import pytest

from harness import SIMULATED, TRAINER, assert_close, needs_simulator, outcome

# Dropout, clipping, shuffling, a schedule, validation, and a batch that no rank count divides.
EXPERIMENT = (
    "model.dropout=0.1",
    "model.attention_dropout=0.1",
    "trainer.global_batch_size=7",
    "trainer.max_steps=3",
    "trainer.gradient_clip_val=0.5",
    "data.val_fraction=0.02",
    "optim.lr=2e-3",
    "optim.sched={name: CosineAnnealing, warmup_steps: 1}",
    "amp.initial_scale=256",
)
MODELS = {
    "tied": (),
    "untied": (
        "model.tie_embeddings=false",
        "model.bias=false",
        "model.hidden_size=22",
        "model.vocab_size=131",
    ),
    "plain-attention": ("model.attention_dropout=0",),  # What cuDNN takes.
    "long": ("trainer.max_steps=10",),
}


def layout(
    ranks=1,
    micro="auto",
    chunk=125,
    overlap=True,
    precision="fp32",
    device="cpu",
    threads=1,
    head="auto",
    graphs=True,
):
    return (
        f"trainer.device={device}",
        f"trainer.devices={ranks}",
        f"trainer.threads={threads}",
        f"trainer.micro_batch_size={micro}",
        f"trainer.head_chunk_tokens={head}",
        f"trainer.precision={precision}",
        f"trainer.cuda_graphs={graphs}",
        f"parallel.grad_allreduce_chunk_size_mb={chunk}",
        f"parallel.async_grad_allreduce={overlap}",
    )


def train(workspace, model, env=None, status=0, **settings):
    program = SIMULATED if settings.get("device") == "cuda" else TRAINER
    env = {"CUDA_SIM_DEVICES": "3", **(env or {})}
    return workspace.train(
        *EXPERIMENT, *MODELS[model], *layout(**settings), program=program, env=env, status=status
    )


@pytest.fixture(scope="module")
def reference(shared_workspace):
    return functools.cache(lambda model: train(shared_workspace, model))


def row(model, long=False, **settings):
    marks = [needs_simulator] * (settings.get("device") == "cuda") + [pytest.mark.long] * long
    return pytest.param(
        model, settings, marks=marks, id="-".join([model, *(f"{k}={v}" for k, v in settings.items())])
    )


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
def test_a_layout_matches_one_fp32_process(workspace, reference, model, settings):
    run = train(workspace, model, **settings)
    assert_close(run, reference(model), settings.get("precision", "fp32"))
    assert run.column("tokens") == reference(model).column("tokens")


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("long", threads=3),
        row("long", ranks=2, micro=2, chunk=0.004),
        row("long", ranks=3, chunk=0, precision="bf16"),
        row("long", ranks=3, micro=1, chunk=0.0301),
        row("tied", device="cuda", ranks=2, micro=2, chunk=0.0101),
    ],
)
def test_h1_overlap_and_repetition_change_no_bit(workspace, model, settings):
    # The seed reorders the simulator's streams and threads.
    first, again, serial = (
        train(workspace, model, {"CUDA_SIM_SEED": str(seed)}, overlap=overlap, **settings)
        for seed, overlap in enumerate([True, True, False])
    )
    assert outcome(first) == outcome(again) == outcome(serial)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("tied", device="cuda", micro=4, precision="fp16"),
        row("plain-attention", device="cuda", ranks=2, micro=2, precision="bf16"),
    ],
)
def test_cuda_graphs_change_no_bit(workspace, model, settings):
    replayed, launched = (train(workspace, model, graphs=graphs, **settings) for graphs in (True, False))
    assert outcome(replayed) == outcome(launched)
    assert replayed.records("val") == launched.records("val")


def test_h3_the_wait_for_communication_is_logged(workspace):
    run = train(workspace, "tied", ranks=2, overlap=False)
    assert "after the backward pass" in run.stdout
    assert all(0 < record["comm_wait_ms"] < record["step_ms"] for record in run.records("train"))


@needs_simulator
@pytest.mark.parametrize("number", [1, 2, 3, 4], ids=["gradients", "their-sum", "norm", "its-sum"])
def test_h1_a_run_without_one_of_its_stream_waits_is_noticed(workspace, reference, number):
    """With one chunk, a step waits for these four things, in this order."""

    def is_wrong(seed):
        fault = {
            "CUDA_SIM_IGNORE_WAITS": str(number),
            "CUDA_SIM_WAIT_PERIOD": "4",
            "CUDA_SIM_SEED": str(seed),
        }
        run = train(workspace, "tied", fault, status=None, device="cuda", ranks=2)
        assert "step " in run.stdout, run.stderr
        return run.column("grad_norm") != pytest.approx(reference("tied").column("grad_norm"), rel=1e-4)

    assert any(map(is_wrong, range(8)))
