"""Times how long a save of GPT-2 124M holds up training, beside a plain copy of as many bytes."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[1]
STOPPED = 75


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench-save", description=__doc__)
    parser.add_argument("--trainer", type=Path, default=ROOT / "bazel-bin/trainer/trainer")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--saves", type=int, default=5, help="background saves to time, after one to warm up")
    parser.add_argument("--folder", type=Path, help="on the disk to time; it needs room for two checkpoints")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as trainer.devices=2")
    return parser.parse_args()


def write_config(folder: Path, device: str) -> Path:
    """Writes a config with short steps, since only the size of the state matters."""
    (folder / "input.txt").write_text("Checkpoints are written while the next steps run.\n" * 1000)
    shape = {"num_layers": 12, "hidden_size": 768, "num_attention_heads": 12}
    config = {
        "run": {"dir": str(folder / "run")},
        "trainer": {"device": device, "devices": 1, "max_steps": 10**9, "global_batch_size": 2},
        "model": shape | {"vocab_size": 50257, "max_position_embeddings": 1024},
        "data": {"train": str(folder / "input.txt"), "seq_length": 16},
        "optim": {"name": "adamw", "lr": 1e-5},
        "checkpoint": {"keep_last": 1, "every_minutes": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def records(run: Path, event: str) -> list[dict[str, Any]]:
    file = run / "metrics.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [record for record in map(json.loads, lines) if record["event"] == event]


def time_saves(arguments: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    """Returns the records of the background saves, and then that of the blocking save at a stop."""
    run = folder / "run"
    command = [arguments.trainer, "train", write_config(folder, arguments.device), *arguments.overrides]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:

        def wait_until(condition: Callable[[], bool]) -> None:
            while not condition():
                if process.poll() is not None:
                    sys.exit(f"the trainer ended with status {process.returncode}")
                time.sleep(0.1)

        def take_two_steps() -> None:
            steps = len(records(run, "train"))
            wait_until(lambda: len(records(run, "train")) >= steps + 2)

        try:
            for _ in range(arguments.saves + 1):
                take_two_steps()
                (run / "SAVE").touch()
                wait_until(lambda: not (run / "SAVE").exists())
            take_two_steps()
            (run / "STOP").touch()
            if process.wait() != STOPPED:
                sys.exit(f"the trainer ended with status {process.returncode}")
        finally:
            process.kill()
    return records(run, "checkpoint")[1:]


def time_copies(size: int, device: str, count: int) -> list[float]:
    """Times copies into host memory that has been touched before, as the trainer's buffer has been."""
    source = torch.ones(size // 4, device=device)
    host = torch.zeros(size // 4, pin_memory=device == "cuda")
    times = []
    for _ in range(count + 1):
        start = time.perf_counter()
        host.copy_(source)
        times.append(1000 * (time.perf_counter() - start))
    return times[1:]


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        *background, blocking = time_saves(arguments, Path(folder))
    times = {
        "background save, stall": [record["stall_ms"] for record in background],
        "plain copy to host memory": time_copies(blocking["bytes"], arguments.device, arguments.saves),
        "blocking save": [blocking["save_ms"]],
    }
    if arguments.json:
        print(json.dumps({"bytes": blocking["bytes"], "device": arguments.device, "milliseconds": times}))
        return
    print(
        f"{blocking['bytes'] / 2**20:,.0f} MiB on {arguments.device}; milliseconds, as median (least, most)"
    )
    for name, values in times.items():
        print(f"{name:28}{statistics.median(values):9.1f}  ({min(values):.1f}, {max(values):.1f})")


if __name__ == "__main__":
    main()
