"""Trains a tiny model under each schedule, and draws the rates in its metrics.jsonl."""

import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
STEPS = 100
EPOCH_STEPS = 10

WARMUP = {"warmup_steps": 10}
SCHEDULES: dict[str, dict[str, float | str]] = {
    "WarmupPolicy": {**WARMUP},
    "WarmupHoldPolicy": {**WARMUP, "hold_steps": 20},
    "WarmupAnnealing": {**WARMUP},
    "WarmupHoldAnnealLinear": {**WARMUP, "hold_steps": 20},
    "WarmupHoldAnnealOneMinusSquareRoot": {**WARMUP, "hold_steps": 20},
    "SquareAnnealing": {**WARMUP},
    "SquareRootAnnealing": {**WARMUP},
    "InverseSquareRootAnnealing": {**WARMUP},
    "CosineAnnealing": {**WARMUP, "min_lr_ratio": 0.1},
    "PolynomialDecayAnnealing": {**WARMUP, "power": 3},
    "PolynomialHoldDecayAnnealing": {**WARMUP, "hold_steps": 20, "power": 2},
    "NoamHoldAnnealing": {**WARMUP, "hold_steps": 20},
    "NoamAnnealing": {**WARMUP, "d_model": 4},
    "T5InverseSquareRootAnnealing": {"constant_steps": 10},
    "WarmupStableDecay": {**WARMUP, "decay_steps": 20},
    "StepLR": {"step_size": 30, "gamma": 0.5},
    "ExponentialLR": {"gamma": 0.8},
    "CyclicLR": {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 15, "mode": "triangular2"},
    "ReduceLROnPlateau": {"factor": 0.5, "patience": 1, "threshold": 0.5},
}


def logged_rates(folder: Path, name: str) -> list[float]:
    config = {
        "run": {"dir": name},
        "trainer": {"device": "cpu", "threads": 1, "max_steps": STEPS, "global_batch_size": 1},
        "model": {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1},
        "data": {"train": "input.txt", "seq_length": 4},
        "optim": {"lr": 0.1, "sched": {"name": name, **SCHEDULES[name]}},
        "checkpoint": {"at_end": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [str(ROOT / "bazel-bin/trainer/trainer"), "train", "config.yaml"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    records = map(json.loads, (folder / name / "metrics.jsonl").read_text().splitlines())
    return [record["lr"] for record in records if record["event"] == "train"]


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    figure = Figure(figsize=(10, 7), layout="constrained")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.txt").write_text("abcd" * EPOCH_STEPS + "a")
        for number, (name, arguments) in enumerate(SCHEDULES.items(), start=1):
            rates = logged_rates(Path(folder), name)
            axes = figure.add_subplot(5, 4, number)
            axes.plot(range(1, STEPS + 1), rates)
            words = [f"{key}={value}" for key, value in arguments.items()]
            lines = [", ".join(words[i : i + 2]) for i in range(0, len(words), 2)]
            axes.set_title("\n".join([name, *lines]), fontsize=8)
            axes.set(xlim=(0, STEPS), ylim=(0, 1.1 * max(rates)), xticks=[STEPS])
            axes.set_yticks([max(rates)], [f"{max(rates):.2g}"])
            axes.spines[["top", "right"]].set_visible(False)
    out = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs/schedules.svg"
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    # A tenth of a point is precise enough, and keeps the file small.
    text = re.sub(r"(\d\.\d)\d{3,}", r"\1", drawing.getvalue())
    out.write_text(re.sub(r"\s+", " ", text) + "\n")


if __name__ == "__main__":
    main()
