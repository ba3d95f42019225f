"""The stages that train: the smoke run, and short runs that must agree with one another."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_check.session import CheckError, NotApplicableError, Session

FP32_BOUND = 1e-4
HALF_BOUND = 0.02
STEPS = 10
# Two micro-batches a step, and gradients in several chunks.
CONFIG = {
    "trainer": {"max_steps": STEPS, "global_batch_size": 4, "micro_batch_size": 2, "devices": 1},
    "model": {"num_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "dropout": 0.1},
    "data": {"train": "tools/gpu_check/*.py", "seq_length": 72},
    "optim": {"name": "adamw", "lr": 0.001, "weight_decay": 0.1},
    "parallel": {"grad_allreduce_chunk_size_mb": 0.25},
    # Low enough that fp16 skips no batch, which would put it out of step with fp32.
    "amp": {"initial_scale": 1024},
}

FEATURES = {
    "llama": ("model.arch=llama", "model.num_key_value_heads=1", "optim.name=muon", "model.recompute=full"),
    "qwen3": ("model.arch=qwen3", "data.isolate_documents=true", "data.delimiter_id=10", "optim.name=lamb"),
    "offload": (
        "model.bias=false",
        "optim.name=adafactor",
        "optim.relative_step=false",
        "parallel.offload=cpu",
        "parallel.sub_group_size=50000",
    ),
    "narrow": ("model.activation=relu2", "model.logit_softcap=5", "amp.fp32_grad_accum=false"),
    "epilogue": ("trainer.bias_grad_epilogue=true",),
}
SPLITS = {
    "zero": ("parallel.zero_stage=3", "parallel.persistence_threshold=1000", "trainer.micro_batch_size=1"),
    "tensor": ("parallel.tensor=2", "parallel.sequence=true"),
    "pipeline": ("parallel.pipeline=2", "parallel.virtual_stages=2"),
}


@dataclass(frozen=True)
class Run:
    values: list[float]  # The loss and the gradient norm of each step.
    checkpoint_digest: str


def records(folder: Path, event: str) -> list[dict[str, Any]]:
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


def train(session: Session, name: str, device: str, precision: str, *overrides: str) -> Run:
    config, folder = session.scratch / "config.yaml", session.scratch / name
    config.write_text(json.dumps(CONFIG))
    settings = (f"run.dir={folder}", f"trainer.device={device}", f"trainer.precision={precision}", *overrides)
    session.expect(0, session.setup.trainer, "train", config, *settings)
    values = [record[key] for record in records(folder, "train") for key in ("loss", "grad_norm")]
    tensors = sorted(folder.glob("checkpoints/*/*.safetensors"))
    if len(values) != 2 * STEPS or None in values or not tensors:
        raise CheckError(f"the run '{name}' did not leave {STEPS} finite steps and a checkpoint")
    return Run(values, hashlib.sha256(b"".join(path.read_bytes() for path in tensors)).hexdigest())


def require_close(session: Session, comparisons: dict[str, tuple[Run, Run, float]]) -> None:
    """Each comparison is a run, its baseline and a relative bound. All are recorded before any fails."""
    misses = []
    for name, (run, baseline, bound) in comparisons.items():
        error = max(abs(a - b) / abs(b) for a, b in zip(run.values, baseline.values, strict=True))
        session.figures[name] = {"error": error, "bound": bound}
        if error > bound:
            misses.append(f"{name} differs by {error:.1e}, over {bound}")
    if misses:
        raise CheckError("; ".join(misses))


def smoke(session: Session) -> str:
    command = (session.setup.trainer, "train", "configs/ci-smoke.yaml")
    session.expect(0, *command, f"run.dir={session.scratch / 'learning'}")
    steps = records(session.scratch / "learning", "train")
    session.figures.update(first_step=steps[0], last_step=steps[-1])
    session.expect(4, *command, f"run.dir={session.scratch / 'frozen'}", "optim.lr=0")
    return f"loss {steps[0]['loss']:.2f} to {steps[-1]['loss']:.2f}; status 4 with optim.lr=0"


def parity(session: Session) -> str:
    # Attention dropout rules out cuDNN, so each way of computing attention gets its own runs.
    variants = {"": (), " with attention dropout": ("model.attention_dropout=0.1",)}
    comparisons = {}
    for number, (variant, overrides) in enumerate(variants.items()):
        baseline = train(session, f"cpu-{number}", "cpu", "fp32", *overrides)
        for precision, bound in (("fp32", FP32_BOUND), ("bf16", HALF_BOUND), ("fp16", HALF_BOUND)):
            run = train(session, f"{precision}-{number}", "cuda", precision, *overrides)
            comparisons[precision + variant] = (run, baseline, bound)
    again = train(session, "again", "cuda", "bf16", "trainer.cuda_graphs=false")
    session.figures["repeats"] = again == comparisons["bf16"][0]
    require_close(session, comparisons)
    if not session.figures["repeats"]:
        raise CheckError("bf16 runs with and without CUDA graphs gave different bits")
    return "fp32, bf16 and fp16 match the CPU; a repeat without graphs gives the same bits"


def features(session: Session) -> str:
    comparisons = {}
    for name, overrides in FEATURES.items():
        baseline = train(session, f"cpu-{name}", "cpu", "fp32", *overrides)
        for precision, bound in (("fp32", FP32_BOUND), ("bf16", HALF_BOUND)):
            run = train(session, f"{precision}-{name}", "cuda", precision, *overrides)
            comparisons[f"{name} in {precision}"] = (run, baseline, bound)
    require_close(session, comparisons)
    return f"{', '.join(FEATURES)} match the CPU"


def ranks(session: Session) -> str:
    if session.setup.gpus < 2:
        raise NotApplicableError("needs two GPUs")
    session.expect(0, session.setup.trainer, "selftest", "--device=cuda", "--devices=2", "--filter=reduce")
    one = train(session, "one", "cuda", "fp32")
    two = train(session, "two", "cuda", "fp32", "trainer.devices=2")
    serial = train(
        session, "serial", "cuda", "fp32", "trainer.devices=2", "parallel.async_grad_allreduce=false"
    )
    comparisons = {"2 ranks": (two, one, FP32_BOUND)}
    for name, overrides in SPLITS.items():
        comparisons[name] = (
            train(session, name, "cuda", "fp32", "trainer.devices=2", *overrides),
            one,
            FP32_BOUND,
        )
    require_close(session, comparisons)
    if serial != two:
        raise CheckError("overlap on and off gave different bits")
    return "2 ranks match 1, also under ZeRO, tensor and pipeline parallelism; overlap changes no bit"
