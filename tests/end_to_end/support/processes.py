"""Starts the program in the background, and waits for what it does without depending on timing."""

import os
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.faults import inject
from support.harness import Run

# A wait only ends by this limit if something hangs.
DEADLINE_SECONDS = 120


def wait_until(condition, interval=0.01, seconds=DEADLINE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {seconds} s"
        time.sleep(interval)


def wait_for_files(process, folder, pattern):
    """Waits until `pattern` matches in `folder`, which must happen before the process ends."""
    wait_until(lambda: process.poll() is not None or any(folder.glob(pattern)))
    assert process.poll() is None


def wait_for_steps(process, count=1):
    for _ in range(count):
        next(line for line in process.stdout if line.startswith("step "))


def wait_for_save(process):
    next(line for line in process.stdout if "saved" in line)


def children_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@contextmanager
def killed_on_exit(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def running(workspace, *overrides, **options):
    """Yields the process and its run in the folder `run`, once it has taken a step."""
    with killed_on_exit(workspace.start("tiny.yaml", "run.dir=run", *overrides, **options)) as process:
        wait_for_steps(process)
        yield process, Run(workspace.path / "run")


@contextmanager
def paused(workspace, point, *arguments, status, name="run"):
    """Runs the body while the run waits at the fault point. The run has its output once the body is over."""
    log = workspace.path / "points"
    run = Run(workspace.path / name)
    pause = inject("wait go", point, log=log)
    with killed_on_exit(workspace.start("tiny.yaml", f"run.dir={name}", *arguments, env=pause)) as process:
        wait_until(lambda: log.exists() and point in log.read_text().splitlines())
        yield run
        (workspace.path / "go").touch()
        run.stdout, run.stderr = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == status, run.stderr


@contextmanager
def srun_tasks(workspace, arguments_by_rank, folders=(".", ".")):
    """Yields two ranks, started with the variables that srun would set, each working in its own folder."""
    step = {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_ID": str(workspace.runs),
        "SLURM_NODEID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_STEP_NODELIST": "localhost",
    }
    with ExitStack() as stack:
        tasks = []
        for rank, (arguments, folder) in enumerate(zip(arguments_by_rank, folders, strict=True)):
            env = step | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)}
            config = workspace.path / "tiny.yaml"
            task = workspace.start(config, *arguments, launcher=["env", "-C", folder], env=env)
            tasks.append(stack.enter_context(killed_on_exit(task)))
        yield tasks


def finish_tasks(tasks, status):
    """Returns all that the tasks print to standard output, and all that they print to standard error."""
    outputs = [task.communicate(timeout=DEADLINE_SECONDS) for task in tasks]
    assert [task.returncode for task in tasks] == [status] * len(tasks), outputs
    return tuple("".join(stream) for stream in zip(*outputs, strict=True))
