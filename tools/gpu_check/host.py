"""Describes the host: its GPUs, its driver and the versions of NVIDIA's software."""

import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path


def output_of(*command: str) -> list[str]:
    """No lines if the program is missing or fails."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def gpus() -> list[dict[str, str]]:
    fields = ("name", "driver_version", "compute_cap", "memory.total", "power.limit")
    lines = output_of("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    return [dict(zip(fields, line.split(", "), strict=False)) for line in lines]


def visible_gpus() -> int:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(gpus()) if chosen is None else min(len(gpus()), len(chosen.split(",")))


def capability() -> int:
    """That of the oldest GPU, such as 90. Without nvidia-smi it is Hopper's, of which the check asks most."""
    return min((int(gpu["compute_cap"].replace(".", "")) for gpu in gpus()), default=90)


def describe(trainer: Path) -> dict[str, object]:
    wheels = {wheel.name: wheel.version for wheel in importlib.metadata.distributions()}
    versions = {name: wheels[name] for name in wheels if str(name).startswith("nvidia") or name == "torch"}
    for tool in ("nvcc", "compute-sanitizer"):
        versions[tool] = (output_of(tool, "--version") or ["absent"])[-1]
    return {
        "cards": gpus(),
        # It names the commit, and the version of each library as the trainer loads it.
        "trainer": output_of(str(trainer), "--version"),
        "system": platform.platform(),
        "processors": len(os.sched_getaffinity(0)),
        "versions": dict(sorted(versions.items())),
    }
