"""Short training runs, which fail if the trainer fell back to a slower path, and their comparison."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_check.inputs import write_text
from gpu_check.session import OUTPUT_ERRORS, CheckError, Session

FP32_BOUND = 1e-4
HALF_BOUND = 0.02
STEPS = 10
SECONDS_TO_START = 50
SECONDS_PER_RANK = 10
# Two micro-batches a step, and gradients in several chunks.
CONFIG: dict[str, dict[str, object]] = {
    "trainer": {"max_steps": STEPS, "global_batch_size": 4, "micro_batch_size": 2},
    "model": {"num_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "dropout": 0.1},
    "data": {"seq_length": 72},
    "optim": {"name": "adamw", "lr": 0.001, "weight_decay": 0.1},
    "parallel": {"grad_allreduce_chunk_size_mb": 0.25},
    # Low enough that fp16 skips no batch, which would put it out of step with fp32.
    "amp": {"initial_scale": 1024},
}
FALLBACK_WARNINGS = ("without CUDA graphs", "uses other kernels")


@dataclass(frozen=True)
class Row:
    """Some settings, and the fast paths that a GPU must take with them."""

    overrides: tuple[str, ...] = ()
    ranks: int = 1
    graphs: bool = True
    cudnn: bool = True  # In 16 bits.

    def plus(self, *overrides: str) -> "Row":
        return Row((*self.overrides, *overrides), self.ranks, self.graphs, self.cudnn)


@dataclass(frozen=True)
class Run:
    values: list[float]  # The loss and the gradient norm of each step.
    checkpoint_digest: str


def records(folder: Path, event: str) -> list[dict[str, Any]]:
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


def require_fast_paths(session: Session, row: Row, precision: str, lines: list[str], folder: Path) -> None:
    for line in lines:
        if any(warning in line for warning in FALLBACK_WARNINGS):
            raise CheckError(line)
    if row.graphs and not records(folder, "train")[-1].get("graph_launches"):
        raise CheckError("the last step replayed no CUDA graph")
    kernels = [line.removeprefix("kernels").strip() for line in lines if line.startswith("kernels")]
    forward, _, backward = kernels[0].partition("; its backward pass:")
    session.figures["kernels"] = sorted({*session.figures.get("kernels", []), kernels[0]})
    generation = session.setup.capability // 10
    if not row.cudnn or precision == "fp32" or generation < 8:
        return
    # Only these generations have a deterministic backward pass in cuDNN.
    backward_too = generation in (9, 10) or "trainer.deterministic=false" in row.overrides
    if "hand-written" in forward or (backward_too and "hand-written" in backward):
        raise CheckError(f"cuDNN was not used: {kernels[0]}")


def train(session: Session, name: str, device: str, precision: str, row: Row, steps: int = STEPS) -> Run:
    """Trains the run of this name up to `steps`. With too few GPUs, the ranks share them."""
    config, folder = session.scratch / "config.yaml", session.scratch / name
    config.write_text(json.dumps(CONFIG))
    settings = (
        f"run.dir={json.dumps(str(folder))}",
        f"data.train={json.dumps(str(write_text(session.scratch)))}",
        f"trainer.device={device}",
        f"trainer.precision={precision}",
        f"trainer.devices={row.ranks}",
        f"trainer.max_steps={steps}",
        *row.overrides,
    )
    unique = {setting.partition("=")[0]: setting for setting in settings}
    launcher = session.setup.launcher_for(row.ranks) if device == "cuda" else ()
    command: tuple[str | Path, ...] = (*launcher, session.setup.trainer, "train", config, *unique.values())
    lines = session.expect(0, *command, seconds=SECONDS_TO_START + SECONDS_PER_RANK * row.ranks)
    values = [record[key] for record in records(folder, "train") for key in ("loss", "grad_norm")]
    tensors = sorted(folder.glob(f"checkpoints/step-{steps:08}/*.safetensors"))
    if len(values) != 2 * steps or None in values or not tensors:
        raise CheckError(f"the run '{name}' did not leave {steps} finite steps and a checkpoint")
    if device == "cuda":
        require_fast_paths(session, row, precision, lines, folder)
    return Run(values, hashlib.sha256(b"".join(path.read_bytes() for path in tensors)).hexdigest())


@dataclass
class Verdicts:
    """Goes on past a row that fails, so that one visit to a GPU shows every fault."""

    session: Session
    misses: list[str] = field(default_factory=list)
    name: str = ""

    @contextlib.contextmanager
    def row(self, name: str) -> Iterator[None]:
        self.name = name
        first_line = len(self.session.log)
        try:
            yield
        except (CheckError, *OUTPUT_ERRORS) as error:
            self.misses.append(f"{name}: {error}")
            self.session.figures[f"{name}: log"] = self.session.log[first_line:][-30:]

    def require_close(self, run: Run, baseline: Run, precision: str) -> None:
        bound = FP32_BOUND if precision == "fp32" else HALF_BOUND
        error = max(abs(a - b) / abs(b) for a, b in zip(run.values, baseline.values, strict=True))
        self.session.figures[self.name] = {"error": error, "bound": bound}
        if error > bound:
            raise CheckError(f"it differs by {error:.1e}, over {bound}")

    def conclude(self, summary: str) -> str:
        if self.misses:
            raise CheckError("; ".join(self.misses))
        return summary
