"""The layout never changes the result. Each new feature adds rows to these tables."""

import functools
import itertools
import re

import pytest

from support.harness import SIMULATED, TRAINER, assert_close, digests, distance, needs_simulator, outcome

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
    # Four heads, five layers that no stage count divides, and an odd vocabulary.
    "deep": ("model.num_layers=5", "model.num_attention_heads=4", "model.vocab_size=131"),
    "deep-untied": (
        "model.num_layers=5",
        "model.num_attention_heads=4",
        "model.vocab_size=131",
        "model.tie_embeddings=false",
    ),
    "llama": (
        "model.arch=llama",
        "model.num_attention_heads=4",
        "model.num_key_value_heads=2",
        "model.ffn_hidden_size=40",
        "model.vocab_size=131",
    ),
    "qwen2": ("model.arch=qwen2", "model.ffn_hidden_size=40", "model.tie_embeddings=true"),
    "qwen3": (
        "model.arch=qwen3",
        "model.num_attention_heads=8",
        "model.num_key_value_heads=4",
        "model.ffn_hidden_size=40",
    ),
    # Steps of 7, 2, 7, 2 and 7 samples.
    "short-epochs": ("trainer.max_steps=5", "trainer.limit_train_batches=3", "data.epoch_batch_size=3"),
    # One stream of input.txt and tiny.yaml, and a sample of its held-out end.
    "joined": (
        "data.train={path: '[it]*.*', format: text}",
        "data.join_files=true",
        "data.val_fraction=0.1",
        "trainer.limit_val_batches=2",
    ),
    "frozen": (
        "optim.groups=[{match: ['token_*', '*.0.up.*'], freeze: true}, {match: '*norm*', lr_multiplier: 3}]",
    ),
}
# The key bias's true gradient is zero, and optimizers that normalise would blow its rounding noise up.
NO_KEY_BIAS = "optim.groups=[{match: '*.key.bias', freeze: true}]"
OPTIMIZERS = {
    "adamw": (),
    "sgd": ("optim.momentum=0.9", "optim.lr=0.1"),
    "adam": ("optim.amsgrad=true", "optim.weight_decay=0.01"),
    "adadelta": ("optim.lr=1",),
    "adamax": (),
    "adagrad": ("optim.eps=1e-4",),
    "rmsprop": ("optim.centered=true", "optim.momentum=0.5", "optim.lr=2e-4", "optim.eps=1e-6"),
    "rprop": (NO_KEY_BIAS, "optim.lr=1e-5"),
    "novograd": (
        NO_KEY_BIAS,
        "optim.luc=true",
        "optim.luc_trust=0.05",
        "optim.amsgrad=true",
        "optim.lr=0.02",
    ),
    "adafactor": (NO_KEY_BIAS, "optim.relative_step=false", "optim.beta1=0.5", "optim.lr=0.05"),
    "adan": ("optim.max_grad_norm=0.3",),
    "lamb": ("optim.lr=0.02",),
    "fused_adam": (),
    "muon": (),
}
SHORT_NAMES = {
    "device": "trainer.device",
    "ranks": "trainer.devices",
    "threads": "trainer.threads",
    "micro": "trainer.micro_batch_size",
    "head": "trainer.head_chunk_tokens",
    "precision": "trainer.precision",
    "graphs": "trainer.cuda_graphs",
    "chunk": "parallel.grad_allreduce_chunk_size_mb",
    "overlap": "parallel.async_grad_allreduce",
    "zero": "parallel.zero_stage",
    "keep": "parallel.persistence_threshold",
    "group": "parallel.sub_group_size",
    "offload": "parallel.offload",
    "tensor": "parallel.tensor",
    "sequence": "parallel.sequence",
    "pipeline": "parallel.pipeline",
    "virtual": "parallel.virtual_stages",
    "layers": "parallel.stage_layers",
    "recompute": "model.recompute",
    "accumulate32": "amp.fp32_grad_accum",
    "reduce32": "amp.fp32_grad_reduce",
    "moments": "optim.state_precision",
}


def layout(optimizer="adamw", **settings):
    overrides = [f"optim.name={optimizer}", *OPTIMIZERS[optimizer]] if optimizer != "adamw" else []
    settings = {"precision": "fp32", **settings}
    if settings.get("zero") == 3:
        settings = {"keep": 600, **settings}  # The position embedding, the norms and the biases.
    if settings.get("offload") == "nvme":
        overrides.append("parallel.offload_dir=swap")
    return (*overrides, *(f"{SHORT_NAMES[name]}={value}" for name, value in settings.items()))


def train(workspace, model, env=None, status=0, overrides=(), name=None, **settings):
    program = SIMULATED if settings.get("device") == "cuda" else TRAINER
    env = {"CUDA_SIM_DEVICES": "8", **(env or {})}
    return workspace.train(
        *EXPERIMENT,
        *MODELS[model],
        *layout(**settings),
        *overrides,
        program=program,
        env=env,
        status=status,
        name=name,
    )


@pytest.fixture(scope="module")
def reference(shared_workspace):
    return functools.cache(
        lambda model, optimizer="adamw", precision="fp32": train(
            shared_workspace, model, optimizer=optimizer, precision=precision
        )
    )


@pytest.fixture(scope="module")
def initial_weights(shared_workspace):
    still = ("optim.lr=0", "optim.sched=null", "trainer.max_steps=1")
    return functools.cache(lambda model: train(shared_workspace, model, overrides=still).state())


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
    row("joined", ranks=3, zero=2, micro=1),
    row("joined", ranks=4, tensor=2, pipeline=2, micro=2),
    # Short steps between whole ones, with fewer samples than ranks or than stages.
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
def test_a_layout_matches_one_fp32_process(workspace, reference, initial_weights, model, settings):
    optimizer, precision = settings.get("optimizer", "adamw"), settings.get("precision", "fp32")
    run, expected = train(workspace, model, **settings), reference(model, optimizer)
    assert_close(run, expected, precision)
    assert run.column("tokens") == expected.column("tokens")
    if precision == "fp32":
        return

    def error_of_change(other):
        start = initial_weights(model)
        changes = (
            {name: each[name] - start[name] for name in start} for each in (other.state(), expected.state())
        )
        return distance(*changes)

    # A layout adds roundings of its own, to sums and moments, and may at most double what 16 bits cost.
    assert error_of_change(run) < 2 * error_of_change(reference(model, optimizer, precision))


def test_the_initial_weights_are_the_same_bits_in_every_layout(workspace):
    still = ("optim.lr=0", "optim.sched=null", "trainer.max_steps=1")
    layouts = [{}, {"ranks": 3, "zero": 3, "offload": "nvme"}, {"ranks": 4, "tensor": 2, "pipeline": 2}]
    weights = [
        digests({"weights": train(workspace, "deep", overrides=still, **each).state()}) for each in layouts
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
        return train(workspace, "deep", overrides=overrides, optimizer=optimizer, **settings)

    for step, settings in enumerate(layouts, 1):
        run = until(step, name="relay", **settings)
    assert_close(run, until(len(layouts)))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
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
        train(workspace, model, {"CUDA_SIM_SEED": str(seed)}, overlap=overlap, **settings)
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
    replayed, launched = (train(workspace, model, graphs=graphs, **settings) for graphs in (True, False))
    assert outcome(replayed) == outcome(launched)
    assert replayed.records("val") == launched.records("val")


def test_the_wait_for_communication_is_logged(workspace):
    run = train(workspace, "tied", ranks=2, overlap=False)
    assert "after the backward pass" in run.stdout
    assert all(0 < record["comm_wait_ms"] < record["step_ms"] for record in run.records("train"))


@needs_simulator
@pytest.mark.parametrize("number", [1, 2, 3, 4], ids=["gradients", "their-sum", "norm", "its-sum"])
def test_a_run_without_one_of_its_stream_waits_is_noticed(workspace, reference, number):
    """With one chunk, a step waits for these four things, in this order."""

    def is_wrong(seed):
        fault = {
            "CUDA_SIM_IGNORE_WAITS": str(number),
            "CUDA_SIM_WAIT_PERIOD": "4",
            "CUDA_SIM_SEED": str(seed),
        }
        run = train(workspace, "tied", fault, status=None, device="cuda", ranks=2)
        norms, expected = run.column("grad_norm"), reference("tied").column("grad_norm")
        # Only wrong numbers count, or the run's own finding of them; a crash does not.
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
