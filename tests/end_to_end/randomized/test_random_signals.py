"""A run that is signalled at random moments still ends with the bits and records of an undisturbed one.

The seed decides the experiment, the signals, their victims and their delays. Where the run is by then also
depends on the machine, but the expected result does not.
"""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import pytest

from support.draws import FP16, LAYOUT, Draw, has
from support.harness import Run, digests
from support.processes import killed_on_exit, wait_until

QUICK_CASES = 4
ATTEMPTS = 3
STEPS = 24
TIMEOUT = 300


def may_be_local(settings):
    plain_gradients = settings["parallel.zero_stage"] == 0 and "amp.fp32_grad_accum" not in settings
    whole_replicas = settings.get("parallel.context", 1) == settings.get("parallel.expert", 1) == 1
    return settings["mesh"][0] > 1 and plain_gradients and whole_replicas


GUARDED = has("guard", "skip", "roll back")

# These rows are drawn after LAYOUT. Some of their features repeat bit for bit only if the layout stays.
HISTORY = [
    Draw("trainer.max_steps", [STEPS]),
    Draw("trainer.val_check_interval", [3, 4, 7]),
    Draw("checkpoint.every_n_steps", [1, 1, 2, 5]),
    Draw("checkpoint.keep_last", [1, 2]),
    Draw("checkpoint.keep_every_n_steps", [10], 0.2),
    Draw("checkpoint.on_best", [True], 0.4),
    Draw("amp.initial_scale", [2**18], when=FP16),  # The first steps overflow.
    Draw("guard", ["skip", "roll back"], 0.25),
    Draw("trainer.max_steps", [STEPS + 12], when=GUARDED),  # Outliers are judged only after 16 steps.
    Draw("spikes.norm_sigmas", [0.7, 1.2], when=GUARDED),
    Draw("spikes.window", [16], when=GUARDED),
    Draw("spikes.patience", [2], when=GUARDED),
    Draw("spikes.skip", [True], when=has("guard", "skip")),
    Draw("spikes.max_rollbacks", [8], when=has("guard", "roll back")),
    # With rarer saves, a stop's checkpoint would give a rollback a target that the undisturbed run lacks.
    Draw("checkpoint.every_n_steps", [1], when=has("guard", "roll back")),
    Draw("parallel.mode", ["local"], 0.6, may_be_local),
    Draw("parallel.local_sync_every", [5], 0.7, has("parallel.mode", "local")),
]
DISTURBANCE = [
    Draw("action", ["SIGKILL"] * 8 + ["SIGTERM"] * 3 + ["SIGINT", "SIGUSR1", "pause", "pause", "freeze"]),
    # The signal waits for this many more steps. With 0 it comes during start-up or the resume.
    Draw("steps", lambda s: [0, 0, 1, 2, 3, 5, s["trainer.max_steps"] // 2]),
    Draw("steps", [9, 10], 0.7, GUARDED),
]

TIMED_FIELDS = ("_ms", "_per_second", "mfu", "slowest", "_bytes")
MANIFEST_FIELDS = ("step", "samples", "tokens", "skips", "first_loss", "val_losses", "score", "best_score")
MANIFEST_FIELDS += ("plateau", "spikes", "loss_scale")


def ranks_of(launcher):
    """The launcher's live child processes."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if int(parent) == launcher.pid and state != "Z":
                found.append(int(stat.parent.name))
    return sorted(found)


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def wait_while_running(process, condition):
    wait_until(lambda: process.poll() is not None or condition(), interval=0.004, seconds=TIMEOUT)


def steps_logged(folder):
    with contextlib.suppress(FileNotFoundError):
        return (folder / "metrics.jsonl").read_bytes().count(b'"event":"train"')
    return 0


def disturb(process, folder, action, steps, rng):
    """Returns the exit statuses that the attempt may end with."""
    if steps > 0:
        target = steps_logged(folder) + steps
        wait_while_running(process, lambda: steps_logged(folder) >= target)
    # The delays in this function are random inputs of the case. Nothing relies on their length.
    time.sleep(rng.uniform(0, 0.005 if steps > 0 else 0.15))
    if process.poll() is not None:
        return {0}
    ranks = ranks_of(process)
    victim = rng.choice([process.pid, *ranks])
    who = f"child {ranks.index(victim)}" if victim in ranks else "the first process"
    print(f"({action} to {who}, with {steps_logged(folder)} steps logged)")
    if action == "freeze" and victim in ranks and steps > 0:
        send(victim, signal.SIGSTOP)
        wait_while_running(process, lambda: len(ranks_of(process)) < len(ranks))
        send(victim, signal.SIGCONT)
        return {0, 1}
    if action in ("pause", "freeze"):
        send(victim, signal.SIGSTOP)
        time.sleep(rng.uniform(0, 0.2))
        send(victim, signal.SIGCONT)
        send(process.pid, signal.SIGKILL if steps == 0 else signal.SIGTERM)
        return {0, -signal.SIGKILL if steps == 0 else 75} | ({1} if action == "freeze" else set())
    number = signal.Signals[action]
    send(victim, number)
    died = {1} if victim in ranks else {-number}
    if number == signal.SIGKILL:
        return {0} | died
    # A process that has not yet set its handlers dies of the signal.
    return {0, 75} | (died | {128 + number} if steps == 0 else set())


def result(run):
    def untimed(*events):
        records = [record for record in run.records() if record["event"] in events]
        return [{k: v for k, v in x.items() if not any(part in k for part in TIMED_FIELDS)} for x in records]

    manifest = run.manifest()
    files = (path.relative_to(run.folder) for path in run.folder.rglob("*"))
    return {
        "scores": untimed("train", "val"),
        # A resume keeps these records, so a step that is taken again repeats them.
        "incidents": {str(record) for record in untimed("skip", "retry", "rollback")},
        "ending": run.records()[-1]["status"],
        "manifest": {field: manifest.get(field) for field in MANIFEST_FIELDS},
        "state": digests(run.states()),
        # Every checkpoint has the same files, and `check_kept_steps` says which checkpoints there are.
        "files": {
            re.sub(r"step-\d{8}\b", "step", str(path)) for path in files if path.parent.name != "tensorboard"
        },
    }


def check_kept_steps(hit, calm, keep_last):
    """A stop saves one more checkpoint, which counts among the newest and so may displace an older one."""
    stops = {record["step"] for record in hit.records("end") if record["status"] == "stopped"}
    kept, undisturbed = hit.saved_steps(), calm.saved_steps()
    assert kept[-keep_last:] == sorted({*undisturbed, *stops})[-keep_last:]
    assert set(undisturbed[:-keep_last]) <= set(kept[:-keep_last]) <= set(undisturbed)
    assert len({frozenset(path.name for path in folder.iterdir()) for folder in hit.checkpoints()}) == 1


def test_random_signals_leave_the_result_of_an_undisturbed_run(random_case):
    case = random_case
    case.settings |= case.draw(LAYOUT)
    case.settings |= case.draw(HISTORY)
    workspace, folder = case.workspace, case.workspace.path / "hit"
    (workspace.path / "tmp").mkdir()
    workspace.environment["TMPDIR"] = str(workspace.path / "tmp")
    calm = case.train("calm", status=None)
    if "spikes.max_rollbacks" in case.settings and calm.records()[-1]["status"] == "diverged":
        pytest.skip("the undisturbed run uses up its rollbacks")
    assert "error" not in calm.stderr and calm.records()[-1]["status"] == "finished", calm.stderr

    command = ["train", case.CONFIG, *case.overrides("hit", {})]
    for attempt in range(ATTEMPTS):
        plan = case.draw(DISTURBANCE, attempt)
        env = {"TRAINER_HEARTBEAT_TIMEOUT": "1"} if plan["action"] == "freeze" else {}
        with killed_on_exit(workspace.start(*command, env=env)) as process:
            statuses = disturb(process, folder, **plan, rng=case.rng("moment", attempt))
            # The pipes close only when every rank has gone, so an orphan counts as a hang.
            _, stderr = process.communicate(timeout=TIMEOUT)
        assert process.returncode in statuses, stderr
        assert "damaged" not in stderr
    hit = Run(folder, *workspace.call(*command))
    assert "damaged" not in hit.stderr

    actual, expected = result(hit), result(calm)
    for name in expected:
        assert actual[name] == expected[name], name
    check_kept_steps(hit, calm, case.settings["checkpoint.keep_last"])
    for scratch in ("tmp/*", "swap/*", "cache/**/.*"):
        assert not list(workspace.path.glob(scratch))
