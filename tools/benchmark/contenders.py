"""Runs one side of the comparison in a process of its own, and reads back its figures."""

import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark.workload import BETAS, CLIP_NORM, LEARNING_RATE, WEIGHT_DECAY, Workload

TRAINER = "trainer"
EAGER = "pytorch"
COMPILED = "pytorch-compiled"
POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Measurement:
    tokens_per_step: int
    timed_steps_ms: list[float]
    first_step_seconds: list[float]  # Each runs from the start of a process to the end of its first step.
    peak_mib: float  # The largest rank's peak counts resident memory on the CPU, and tensors on a GPU.
    last_loss: float | None

    @property
    def step_ms(self) -> float:
        return statistics.median(self.timed_steps_ms)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens_per_step / self.step_ms * 1000


@dataclass(frozen=True)
class Failure:
    error: str


Result = Measurement | Failure


def pooled(earlier: Result | None, later: Result) -> Result:
    if earlier is None or isinstance(later, Failure):
        return later
    if isinstance(earlier, Failure):
        return earlier
    return Measurement(
        later.tokens_per_step,
        earlier.timed_steps_ms + later.timed_steps_ms,
        earlier.first_step_seconds + later.first_step_seconds,
        max(earlier.peak_mib, later.peak_mib),
        later.last_loss,
    )


def wait_for_first_step(pid: int, metrics_file: Path) -> None:
    """Returns once a step is logged or the process has ended. The process is left for the caller to reap."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if metrics_file.exists() and '"step_ms"' in metrics_file.read_text():
            return
        time.sleep(POLL_SECONDS)


def measure(workload: Workload, command: list[str], metrics_file: Path, stdin: bytes = b"") -> Result:
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile("w+", errors="replace") as log:
        source.write(stdin)
        source.seek(0)
        start = time.perf_counter()
        try:
            process = subprocess.Popen(command, stdin=source, stdout=log, stderr=log)
        except OSError as error:
            return Failure(f"cannot run {command[0]}: {error.strerror}")
        wait_for_first_step(process.pid, metrics_file)
        first_step = time.perf_counter() - start
        # Unlike Popen.wait, this gives the peak memory of the child or of its largest descendant.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            return Failure(f"exit status {process.returncode}\n" + "".join(log.readlines()[-12:]).rstrip())

    records = [json.loads(line) for line in metrics_file.read_text().splitlines()]
    steps = [record for record in records if record["event"] == "train"]
    times = [step["step_ms"] for step in steps[workload.shape.warm_up :]]
    if not times:
        return Failure(f"{len(steps)} steps were logged, and the first {workload.shape.warm_up} are warm-up")
    peak = usage.ru_maxrss * 1024 if workload.device == "cpu" else records[-1]["peak_device_bytes"]
    return Measurement(workload.tokens_per_step, times, [first_step], peak / 2**20, steps[-1]["loss"])


def time_trainer(workload: Workload, program: Path, overrides: list[str]) -> Result:
    shape = workload.shape
    folder = Path(tempfile.mkdtemp(dir=workload.folder))
    config = {
        "run": {"dir": str(folder / "run")},
        "trainer": {
            "device": workload.device,
            "devices": workload.ranks,
            "threads": workload.threads,
            "precision": workload.precision,
            "max_steps": workload.total_steps,
            "global_batch_size": workload.ranks * shape.batch,
            "micro_batch_size": "auto" if shape.default_micro_batch else shape.micro_batch,
            "gradient_clip_val": CLIP_NORM,
        },
        "model": {
            "arch": shape.arch,
            "num_layers": shape.layers,
            "hidden_size": shape.width,
            "ffn_hidden_size": shape.ffn_width,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "vocab_size": shape.vocabulary,
            "tie_embeddings": True,
            **shape.trainer_settings,
        },
        "data": {
            "train": [{"path": str(workload.token_file), "format": "uint32"}],
            "seq_length": shape.length,
        },
        "optim": {"name": "adamw", "lr": LEARNING_RATE, "betas": BETAS, "weight_decay": WEIGHT_DECAY},
        "checkpoint": {"at_end": False},
    }
    (folder / "bench.yaml").write_text(json.dumps(config, indent=2))  # JSON is YAML.
    command = [str(program.absolute()), "train", str(folder / "bench.yaml"), *overrides]
    return measure(workload, command, folder / "run/metrics.jsonl")


def time_pytorch(workload: Workload, compiled: bool) -> Result:
    metrics_file = Path(tempfile.mkdtemp(dir=workload.folder)) / "metrics.jsonl"
    command = [sys.executable, "-B", "-m", "benchmark.torch_training"]
    return measure(workload, command, metrics_file, pickle.dumps((workload, compiled, metrics_file)))


def matmul_tflops(workload: Workload, program: Path) -> float | None:
    """Times one large library matmul in the device's usual precision, on the hardware of all the ranks."""
    command = [
        str(program.absolute()),
        "selftest",
        "--timing",
        "--filter=peak",
        f"--device={workload.device}",
    ]
    cores = sorted(os.sched_getaffinity(0))[: workload.ranks * workload.threads]
    try:
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
        output = subprocess.run(pinned, capture_output=True, text=True, check=False).stdout
    except OSError:
        return None
    found = re.search(rf"peak product {workload.precision} .* (\S+) TFLOP/s", output)
    return float(found[1]) * (workload.ranks if workload.device == "cuda" else 1) if found else None
