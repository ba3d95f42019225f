"""Runs one side of the comparison in a process of its own, and reads back its figures."""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmark.workload import BETAS, CLIP_NORM, LEARNING_RATE, WEIGHT_DECAY, Workload

TRAINER = "trainer"
EAGER = "pytorch"
COMPILED = "pytorch-compiled"


@dataclass(frozen=True)
class Measurement:
    step_ms: float  # The median.
    tokens_per_second: float
    peak_host_mib: float
    last_loss: float | None
    timed_steps_ms: list[float]


@dataclass(frozen=True)
class Failure:
    error: str


Result = Measurement | Failure


def measure(workload: Workload, command: list[str], metrics_file: Path, stdin: bytes = b"") -> Result:
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile("w+", errors="replace") as log:
        source.write(stdin)
        source.seek(0)
        try:
            process = subprocess.Popen(command, stdin=source, stdout=log, stderr=log)
        except OSError as error:
            return Failure(f"cannot run {command[0]}: {error.strerror}")
        # Unlike Popen.wait, this gives the peak memory of that one child.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            return Failure(f"exit status {process.returncode}\n" + "".join(log.readlines()[-12:]).rstrip())

    lines = metrics_file.read_text().splitlines() if metrics_file.exists() else []
    steps = [record for record in map(json.loads, lines) if record["event"] == "train"]
    times = [step["step_ms"] for step in steps[workload.shape.warm_up :]]
    if not times:
        return Failure(f"{len(steps)} steps were logged, and the first {workload.shape.warm_up} are warm-up")
    median = statistics.median(times)
    rate = workload.shape.tokens_per_step / median * 1000
    return Measurement(median, rate, usage.ru_maxrss / 1024, steps[-1]["loss"], times)


def time_trainer(workload: Workload, program: Path, overrides: list[str]) -> Result:
    shape = workload.shape
    run_folder = workload.folder / "run"
    config = {
        "run": {"dir": str(run_folder)},
        "trainer": {
            "device": workload.device,
            "devices": 1,
            "threads": workload.threads,
            "precision": workload.precision,
            "max_steps": workload.total_steps,
            "global_batch_size": shape.batch,
            "micro_batch_size": shape.micro_batch,
            "gradient_clip_val": CLIP_NORM,
        },
        "model": {
            "arch": "gpt2",
            "num_layers": shape.layers,
            "hidden_size": shape.width,
            "num_attention_heads": shape.heads,
            "vocab_size": shape.vocabulary,
        },
        "data": {
            "train": [{"path": str(workload.token_file), "format": "uint16"}],
            "seq_length": shape.length,
        },
        "optim": {"name": "adamw", "lr": LEARNING_RATE, "betas": BETAS, "weight_decay": WEIGHT_DECAY},
        "checkpoint": {"at_end": False},
    }
    config_file = workload.folder / "bench.yaml"
    config_file.write_text(json.dumps(config, indent=2))  # JSON is YAML.
    command = [str(program.absolute()), "train", str(config_file), *overrides]
    return measure(workload, command, run_folder / "metrics.jsonl")


def time_pytorch(workload: Workload, compiled: bool) -> Result:
    metrics_file = workload.folder / f"{COMPILED if compiled else EAGER}.jsonl"
    command = [sys.executable, "-B", "-m", "benchmark.torch_gpt2"]
    return measure(workload, command, metrics_file, pickle.dumps((workload, compiled, metrics_file)))
