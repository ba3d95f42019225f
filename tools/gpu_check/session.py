"""Runs the commands of one stage against its deadline, and keeps their output."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_check.layout import ROOT


class CheckError(Exception):
    """A check that failed, or could not be made."""


class NotApplicableError(Exception):
    """A stage that this host cannot run, through no fault of the trainer."""


# What reading output that is missing or malformed raises.
OUTPUT_ERRORS = (OSError, ValueError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Setup:
    trainer: Path
    gpus: int
    compile_baseline: bool
    capability: int = 90

    @property
    def half(self) -> str:
        """The 16-bit precision that the trainer chooses on this GPU."""
        return "bf16" if self.capability >= 80 else "fp16"

    def launcher_for(self, ranks: int) -> tuple[str, ...]:
        """What goes before the trainer's command, so that ranks share GPUs if there are too few."""
        return ("env", "TRAINER_SHARE_GPUS=1") if ranks > self.gpus else ()


@dataclass
class Session:
    setup: Setup
    scratch: Path
    deadline: float  # On time.monotonic().
    log: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)

    def run(self, *command: str | Path, seconds: float = math.inf) -> tuple[int, list[str]]:
        """Returns the exit status and the lines of output. `seconds` keeps a hang from using up the stage."""
        seconds = min(seconds, self.deadline - time.monotonic())
        if seconds <= 0:
            raise CheckError("not run, since the stage had no time left")
        self.log.append("$ " + shlex.join(map(str, command)))
        output = self.scratch / "output"
        with output.open("wb") as sink:
            process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
            )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            program = next(word for word in command if word != "env" and "=" not in Path(word).name)
            raise CheckError(f"{Path(program).name} ran out of time") from None
        finally:
            if process.poll() is None:
                # The whole group, so that no rank is left holding a GPU.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            lines = output.read_text(errors="replace").splitlines()
            self.log += lines
        return status, lines

    def expect(self, wanted: int, *command: str | Path, seconds: float = math.inf) -> list[str]:
        status, lines = self.run(*command, seconds=seconds)
        if status != wanted:
            raise CheckError(f"status {status}, not {wanted}: {lines[-1] if lines else 'no output'}")
        return lines
