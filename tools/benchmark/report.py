"""Presents the figures, with the hardware that they were measured on, as text and as JSON."""

import importlib.metadata
import json
import re
import subprocess
import textwrap
from dataclasses import asdict
from pathlib import Path

from benchmark.contenders import TRAINER, Failure, Measurement, Result
from benchmark.workload import PRECISIONS, Shape


def processor_name() -> str:
    found = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "unknown processor"


def gpu_name() -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return "unknown GPU"
    return " or ".join(sorted(set(names)))


def pytorch_version() -> str | None:
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return None


def speed_ratio(results: dict[str, Result]) -> float | None:
    """How many times faster the trainer is than the faster PyTorch, if both sides have a figure."""
    times = {name: result.step_ms for name, result in results.items() if isinstance(result, Measurement)}
    ours = times.pop(TRAINER, None)
    return min(times.values()) / ours if ours and times else None


def describe(result: Result) -> str:
    if isinstance(result, Failure):
        return "failed: " + textwrap.indent(result.error, "    ").lstrip()
    return (
        f"{result.step_ms:10.2f} ms a step {result.tokens_per_second:12,.0f} tokens/s"
        f" {result.peak_host_mib:8,.0f} MiB of host memory"
    )


class Report:
    """Prints and saves each figure as it comes, so that a run that is cut short keeps what it had."""

    def __init__(self, device: str, threads: int, overrides: list[str], json_file: Path | None) -> None:
        self._json_file = json_file
        self._shapes: dict[str, Shape] = {}
        self._results: dict[str, dict[str, Result]] = {}
        hardware = processor_name() if device == "cpu" else f"{gpu_name()} with {processor_name()}"
        self._setting = {
            "device": device,
            "hardware": hardware,
            "threads": threads,
            "precision": PRECISIONS[device],
            "pytorch": pytorch_version(),
            "trainer_overrides": overrides,
        }
        print(f"{hardware}, {threads} threads, {PRECISIONS[device]}, PyTorch {pytorch_version() or 'absent'}")

    @property
    def failed(self) -> bool:
        return any(isinstance(result, Failure) for row in self._results.values() for result in row.values())

    def begin_shape(self, name: str, shape: Shape) -> None:
        self._shapes[name] = shape
        self._results[name] = {}
        print(
            f"\n{name}: {shape.layers} layers of width {shape.width}, vocabulary {shape.vocabulary},"
            f" {shape.batch} x {shape.length} tokens a step; median of {shape.steps} steps",
            flush=True,
        )

    def add(self, name: str, contender: str, result: Result) -> None:
        self._results[name][contender] = result
        print(f"  {contender:17}{describe(result)}", flush=True)
        if self._json_file:
            shapes = {shape_name: self._shape_record(shape_name) for shape_name in self._shapes}
            self._json_file.write_text(json.dumps({**self._setting, "shapes": shapes}, indent=2) + "\n")

    def end_shape(self, name: str) -> None:
        if ratio := speed_ratio(self._results[name]):
            print(f"  trainer runs at {ratio:.2f}x the speed of PyTorch", flush=True)

    def _shape_record(self, name: str) -> dict[str, object]:
        results = self._results[name]
        figures = {contender: asdict(result) for contender, result in results.items()}
        return {"shape": asdict(self._shapes[name]), **figures, "ratio": speed_ratio(results)}
