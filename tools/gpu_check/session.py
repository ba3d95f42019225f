"""Runs the commands of one stage against its deadline, and keeps their output."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpu_check.layout import ROOT


class CheckError(Exception):
    """A check that failed, or could not be made."""


class NotApplicableError(Exception):
    """A stage that this host cannot run, through no fault of the trainer."""


@dataclass(frozen=True)
class Setup:
    trainer: Path
    gpus: int
    compile_baseline: bool


@dataclass
class Session:
    setup: Setup
    scratch: Path
    deadline: float  # On time.monotonic().
    log: list[str] = field(default_factory=list)
    figures: dict[str, object] = field(default_factory=dict)

    def run(self, *command: str | Path) -> tuple[int, list[str]]:
        """Returns the exit status and the lines of output."""
        self.log.append("$ " + shlex.join(map(str, command)))
        output = self.scratch / "output"
        with output.open("wb") as sink:
            process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
            )
        try:
            status = process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise CheckError(f"{Path(command[0]).name} ran out of time") from None
        finally:
            if process.poll() is None:
                # The whole group, so that no rank is left holding a GPU.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            lines = output.read_text(errors="replace").splitlines()
            self.log += lines
        return status, lines

    def expect(self, wanted: int, *command: str | Path) -> list[str]:
        status, lines = self.run(*command)
        if status != wanted:
            raise CheckError(f"status {status}, not {wanted}: {lines[-1] if lines else 'no output'}")
        return lines
