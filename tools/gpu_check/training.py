"""The stages that train: the shipped configs, and short runs that must agree with one another."""

import json

from gpu_check.inputs import SAMPLE_RATE, write_records, write_speech, write_text
from gpu_check.runs import Row, Verdicts, records, require_fast_paths, train
from gpu_check.session import CheckError, NotApplicableError, Session

EXPERTS = "model={arch: qwen2_moe, num_experts: 4, ffn_hidden_size: 32}"
FEATURES = {
    "llama": Row(
        ("model.arch=llama", "model.num_key_value_heads=1", "optim.name=muon", "model.recompute=full")
    ),
    "qwen3": Row(
        ("model.arch=qwen3", "data.isolate_documents=true", "data.delimiter_id=10", "optim.name=lamb"),
        cudnn=False,
    ),
    "gemma2": Row(
        ("model={arch: gemma2, sliding_window: 9, head_dim: 256, num_key_value_heads: 1}",), cudnn=False
    ),
    "olmo3": Row(
        ("model={arch: olmo3, sliding_window: 9, layer_types: [sliding_attention, full_attention]}",)
    ),
    "neox": Row(("model.arch=gpt_neox",)),
    "qwen3.5": Row(("model={arch: qwen3_5_text, layer_types: [linear_attention, full_attention]}",)),
    # Rounding to 16 bits may change a token's choice of experts, unless it takes all of them.
    "experts": Row((EXPERTS, "model.experts_per_token=4")),
    "offload": Row(
        (
            "model.bias=false",
            "optim.name=adafactor",
            "optim.relative_step=false",
            "parallel.offload=cpu",
            "parallel.sub_group_size=50000",
        )
    ),
    "narrow": Row(("model.activation=relu2", "model.logit_softcap=5", "amp.fp32_grad_accum=false")),
}
# Each of these is off by default, until a real GPU shows that it pays.
SWITCHES = {
    "epilogues": Row(("trainer.bias_grad_epilogue=true", "trainer.gelu_epilogue=true")),
    "timed matmuls": Row(("trainer.tune_matmuls=true", "data.seq_length=64")),
    "split keys": Row(
        (
            "trainer.split_key_gradient=true",
            "model={arch: llama, num_key_value_heads: 1, attention_dropout: 0.1}",
        ),
        cudnn=False,
    ),
    # The byte that ends a document here is a backtick, which leaves some long ones.
    "long documents": Row(
        ("trainer.cudnn_documents=true", "data={seq_length: 600, isolate_documents: true, delimiter_id: 96}"),
        cudnn=False,
    ),
}

ONE_SAMPLE = "trainer.micro_batch_size=1"
ZERO_3 = ("parallel.zero_stage=3", "parallel.persistence_threshold=1000", ONE_SAMPLE)
TENSOR = ("parallel.tensor=2", "parallel.sequence=true")
PIPELINE = ("parallel.pipeline=2", "parallel.virtual_stages=2")
# Passes that communicate are not recorded as graphs. Each entry says whether it runs in 16 bits.
LAYOUTS = {
    "tensor x data": (Row((*TENSOR, "parallel.zero_stage=1", ONE_SAMPLE), ranks=4, graphs=False), False),
    "16-bit collectives": (Row(("parallel.zero_stage=1", "amp.fp32_grad_reduce=false", ONE_SAMPLE), 2), True),
    "zero": (Row(ZERO_3, ranks=2, graphs=False), False),
    "pipeline": (Row(PIPELINE, ranks=2), False),
    "tensor": (Row(("parallel.tensor=2",), ranks=2, graphs=False), True),
    "tensor in parts": (
        Row((*TENSOR, "parallel.async_tensor=true", "parallel.register_buffers=true"), ranks=2, graphs=False),
        True,
    ),
    "context": (Row(("parallel.context=2",), ranks=2, graphs=False), True),
    "data x pipeline x tensor": (Row((*TENSOR, *PIPELINE, *ZERO_3), ranks=8, graphs=False), True),
}

# Lengths, heads and key/value heads for which cuDNN's deterministic backward pass is split by key/value head,
# by query head, and down to one head.
LONG_SHAPES = ((8192, 32, 8), (16384, 4, 1), (32768, 2, 1))


def smoke(session: Session) -> str:
    command = (session.setup.trainer, "train", "configs/ci-smoke.yaml")
    folder = session.scratch / "learning"
    lines = session.expect(0, *command, f"run.dir={folder}")
    steps = records(folder, "train")
    session.figures.update(first_step=steps[0], last_step=steps[-1])
    require_fast_paths(session, Row(), session.setup.half, lines, folder)
    session.expect(4, *command, f"run.dir={session.scratch / 'frozen'}", "optim.lr=0")
    return f"loss {steps[0]['loss']:.2f} to {steps[-1]['loss']:.2f}; status 4 with optim.lr=0"


def gpt2(session: Session) -> str:
    """The shipped model at its real size, on the bytes of this project's text."""
    folder = session.scratch / "gpt2"
    samples = 32 if session.setup.capability >= 80 else 4
    settings = (
        f"run.dir={folder}",
        f"data={{train: {json.dumps(str(write_text(session.scratch)))}, val: null}}",
        f"trainer={{device: cuda, devices: 1, max_steps: 60, global_batch_size: {samples}}}",
        "optim.sched.warmup_ratio=0.2",
        "checkpoint.at_end=false",
    )
    lines = session.expect(0, session.setup.trainer, "train", "configs/gpt2-124m.yaml", *settings)
    first, *_, last = records(folder, "train")
    session.figures.update(first_step=first, last_step=last)
    require_fast_paths(session, Row(), session.setup.half, lines, folder)
    summary = f"loss {first['loss']:.2f} to {last['loss']:.2f}"
    # Knowing which of the 50,257 ids are ASCII gives ln 128, or 4.85.
    if not last["loss"] < 4.5:
        raise CheckError(f"{summary}, and not under 4.5")
    return f"{summary}, at {last['tokens_per_second']:,.0f} tokens/s"


def compare_with_cpu(verdicts: Verdicts, name: str, row: Row, *precisions: str) -> None:
    session = verdicts.session
    with verdicts.row(f"{name} on the CPU"):
        baseline = train(session, f"{name}-cpu", "cpu", "fp32", row)
        for precision in dict.fromkeys(precisions):
            with verdicts.row(f"{name} in {precision}"):
                run = train(session, f"{name}-{precision}", "cuda", precision, row)
                verdicts.require_close(run, baseline, precision)


def parity(session: Session) -> str:
    verdicts, half = Verdicts(session), session.setup.half
    compare_with_cpu(verdicts, "plain", Row(), "fp32", half, "fp16")
    # Attention dropout rules out cuDNN, so each way of computing attention gets its own runs.
    dropout = Row(("model.attention_dropout=0.1",), cudnn=False)
    compare_with_cpu(verdicts, "attention-dropout", dropout, "fp32", half, "fp16")
    compare_with_cpu(verdicts, "nondeterministic", Row(("trainer.deterministic=false",)), half)
    if session.setup.capability >= 89:
        with verdicts.row("fp8"):
            emulated, real = (
                train(session, f"fp8-{device}", device, "fp8", Row()) for device in ("cpu", "cuda")
            )
            verdicts.require_close(real, emulated, "fp8")
    with verdicts.row("repeat"):
        launched = Row(("trainer.cuda_graphs=false",), graphs=False)
        runs = [train(session, f"repeat-{row.graphs}", "cuda", half, row) for row in (Row(), launched)]
        session.figures["repeats"] = runs[0] == runs[1]
        if runs[0] != runs[1]:
            raise CheckError("runs with and without CUDA graphs gave different bits")
    return verdicts.conclude("each precision matches the CPU; a repeat without graphs gives the same bits")


def features(session: Session) -> str:
    swap = json.dumps(str(session.scratch / "swap"))
    nvme = Row(("parallel.offload=nvme", f"parallel.offload_dir={swap}", "parallel.sub_group_size=65536"))
    speech = Row(
        (
            "model.arch=speech",
            f"data.train={json.dumps(str(write_speech(session.scratch)))}",
            "data.seq_length=null",
            f"speech={{sample_rate: {SAMPLE_RATE}, mel_bins: 16, conv_kernel: 5, conv_stride: 3}}",
            "speech.spec_augment={start_step: 3, freq_width: 4, time_share: 0.2}",
            "amp.initial_scale=16",
        ),
        cudnn=False,
    )
    verdicts, rows = Verdicts(session), FEATURES | {"nvme": nvme, "speech": speech}
    for name, row in rows.items():
        compare_with_cpu(verdicts, name, row, "fp32", session.setup.half)
    return verdicts.conclude(f"{', '.join(rows)} match the CPU")


def switches(session: Session) -> str:
    verdicts = Verdicts(session)
    for name, row in SWITCHES.items():
        compare_with_cpu(verdicts, name.replace(" ", "-"), row, session.setup.half)
    summary = f"{', '.join(SWITCHES)} match the CPU"
    if not any("long documents" in line for line in session.figures.get("kernels", [])):
        summary += "; cuDNN did not take the long documents"
    return verdicts.conclude(summary)


def adapters(session: Session) -> str:
    """Records lie end to end, which rules cuDNN out. The base of the adapters is a short run on the CPU."""
    verdicts = Verdicts(session)
    train(session, "base", "cpu", "fp32", Row(), 2)
    records_row = Row((f"data.train={json.dumps(str(write_records(session.scratch)))}",), cudnn=False)
    lora = records_row.plus(f"model.from={json.dumps(str(session.scratch / 'base'))}", "lora.r=8")
    rows = {
        "records": records_row.plus("model.attention_dropout=0.1"),
        "lora": lora.plus("lora.dropout=0.1", "lora.target_modules=[all-linear, lm_head]"),
        "qlora": lora.plus("lora.base_precision=nf4"),
    }
    for name, row in rows.items():
        compare_with_cpu(verdicts, name, row, "fp32", session.setup.half)
    return verdicts.conclude(f"{', '.join(rows)} match the CPU")


def long_contexts(session: Session) -> str:
    """A CPU would take too long, so the baseline is cuDNN without determinism, which needs no split."""
    if session.setup.capability < 80:
        raise NotApplicableError("cuDNN needs compute capability 8.0")
    verdicts = Verdicts(session)
    for length, heads, kv_heads in LONG_SHAPES:
        model = f"num_attention_heads: {heads}, num_key_value_heads: {kv_heads}, head_dim: 128"
        row = Row(
            (
                f"model={{arch: llama, num_layers: 1, {model}}}",
                f"data.seq_length={length}",
                "trainer.global_batch_size=1",
                ONE_SAMPLE,
            )
        )
        with verdicts.row(f"length {length}"):
            whole = train(
                session, f"whole-{length}", "cuda", "bf16", row.plus("trainer.deterministic=false"), 3
            )
            verdicts.require_close(train(session, f"split-{length}", "cuda", "bf16", row, 3), whole, "bf16")
    return verdicts.conclude(f"deterministic attention is right up to {LONG_SHAPES[-1][0]:,} tokens")


def sharing(session: Session, ranks: int) -> str:
    return f"; up to {ranks} ranks shared {session.setup.gpus} GPU(s)" if ranks > session.setup.gpus else ""


def ranks(session: Session) -> str:
    verdicts = Verdicts(session)
    with verdicts.row("collectives"):
        launcher = session.setup.launcher_for(2)
        selftest = ("selftest", "--device=cuda", "--devices=2", "--filter=ranks=2")
        session.expect(0, *launcher, session.setup.trainer, *selftest, seconds=70)
    baseline = train(session, "one", "cpu", "fp32", Row())
    with verdicts.row("2 ranks"):
        row = Row((ONE_SAMPLE,), ranks=2)
        two = train(session, "two", "cuda", "fp32", row)
        verdicts.require_close(two, baseline, "fp32")
        if two != train(session, "serial", "cuda", "fp32", row.plus("parallel.async_grad_allreduce=false")):
            raise CheckError("overlap on and off gave different bits")
    for number, (name, (row, in_16_bits)) in enumerate(LAYOUTS.items()):
        precision = session.setup.half if in_16_bits else "fp32"
        with verdicts.row(name):
            run = train(session, f"layout-{number}", "cuda", precision, row)
            verdicts.require_close(run, baseline, precision)
    with verdicts.row("experts"):
        sparse = Row((EXPERTS, "model.experts_per_token=2"), graphs=False)
        spread = Row((*sparse.overrides, "parallel.expert=2", *ZERO_3), ranks=4, graphs=False)
        run = train(session, "experts", "cuda", "fp32", spread)
        verdicts.require_close(run, train(session, "one-sparse", "cpu", "fp32", sparse), "fp32")
    return verdicts.conclude(f"{', '.join(LAYOUTS)} and experts match one CPU process{sharing(session, 8)}")


def resume(session: Session) -> str:
    """One run passes from layout to layout, and through the CPU."""
    verdicts = Verdicts(session)
    baseline = train(session, "one", "cpu", "fp32", Row())
    with verdicts.row("relay"):
        train(session, "relay", "cuda", "fp32", Row((*TENSOR, *ZERO_3), ranks=4, graphs=False), 3)
        train(session, "relay", "cpu", "fp32", Row(), 5)
        train(session, "relay", "cuda", "fp32", Row(PIPELINE, ranks=2), 8)
        verdicts.require_close(train(session, "relay", "cuda", "fp32", Row()), baseline, "fp32")
    return verdicts.conclude(f"a run resumed on three other layouts matches one process{sharing(session, 4)}")
