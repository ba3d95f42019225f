"""Describes the host: its cards, its driver and the versions of NVIDIA's software."""

import importlib.metadata
import os
import platform
import subprocess


def output_of(*command: str) -> list[str]:
    """No lines if the program is missing or fails."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def cards() -> list[dict[str, str]]:
    fields = ("name", "driver_version", "compute_cap", "memory.total", "power.limit")
    lines = output_of("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    return [dict(zip(fields, line.split(", "), strict=False)) for line in lines]


def visible_gpus() -> int:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(cards()) if chosen is None else min(len(cards()), len(chosen.split(",")))


def describe() -> dict[str, object]:
    wheels = {wheel.name: wheel.version for wheel in importlib.metadata.distributions()}
    versions = {name: wheels[name] for name in wheels if str(name).startswith("nvidia") or name == "torch"}
    for tool in ("nvcc", "compute-sanitizer"):
        versions[tool] = (output_of(tool, "--version") or ["absent"])[-1]
    return {
        "cards": cards(),
        "system": platform.platform(),
        "processors": len(os.sched_getaffinity(0)),
        "versions": dict(sorted(versions.items())),
    }
