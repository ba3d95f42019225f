"""Signals, the files STOP and SAVE, and trainer.max_time."""

import signal
import time

import pytest

from support.faults import inject
from support.harness import outcome
from support.processes import running, wait_until

SETTINGS = [
    "trainer={max_steps: 12, val_check_interval: 4}",
    "model.dropout=0.1",
    "data.val={a: input.txt, b: input.txt}",
    "trainer.limit_val_batches=2",
]


def check_stop_and_resume(workspace, stopped, reason, *overrides):
    end = stopped.records()[-1]
    assert (end["event"], end["status"], end["exit_status"]) == ("end", "stopped", 75)
    assert reason in end["reason"]
    assert stopped.saved_steps()[-1] == stopped.column("step")[-1] == end["step"]
    assert stopped.stdout.count("run the same command") == 1
    assert stopped.stderr == ""
    resumed, whole = workspace.train(*overrides, name="run"), workspace.train(*overrides)
    assert outcome(resumed) == outcome(whole)
    assert resumed.records("val") == whole.records("val")
    return end["step"]


@pytest.mark.parametrize(
    ("name", "ranks", "point", "steps"),
    [
        ("SIGTERM", 1, "write metrics.jsonl 1", [2]),
        # The signal comes between two validation sets.
        ("SIGINT", 1, "write metrics.jsonl 5", [4]),
        # The signal comes as validation begins.
        ("SIGUSR1", 2, "write metrics.jsonl 4", [4]),
        # The last rank gets the signal while it saves.
        ("SIGTERM", 3, "write weights-00002-000.safetensors 1", range(6, 13)),
        # The signal comes before the final validation.
        ("SIGTERM", 2, "write weights-00001-000.safetensors 3", [12]),
    ],
)
def test_a_signal_to_one_rank_in_any_phase_stops_all_at_one_step(workspace, name, ranks, point, steps):
    settings = [*SETTINGS, f"trainer.devices={ranks}", "checkpoint.every_n_steps=6"]
    stopped = workspace.train(
        *settings, name="run", env=inject(f"signal {signal.Signals[name].value}", point), status=75
    )
    assert check_stop_and_resume(workspace, stopped, name, *settings) in steps


def test_a_signal_to_the_launcher_stops_its_ranks(workspace):
    with running(workspace, "trainer={max_steps: 1e6, devices: 2}") as (process, run):
        process.terminate()
        process.communicate(timeout=120)
    assert process.returncode == 75
    assert run.saved_steps() == run.column("step")[-1:]


def signal_until_it_ends(process, number, **options):
    def has_ended():
        process.send_signal(number)
        return process.poll() is not None

    wait_until(has_ended, **options)


def test_signals_to_a_launcher_that_is_exiting_leave_its_status(workspace):
    with running(workspace, "trainer={max_steps: 1e6, devices: 2}") as (process, _):
        signal_until_it_ends(process, signal.SIGTERM, interval=0.0001)
    assert process.returncode == 75


def test_a_second_interrupt_ends_a_run_that_cannot_stop(workspace):
    with running(workspace, env=inject("wait never", "write metrics.jsonl 2")) as (process, _):
        first = time.monotonic()
        signal_until_it_ends(process, signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    # Interrupts within a second of the first count as that one. The program counts in whole milliseconds.
    assert time.monotonic() - first > 0.999


def test_the_file_stop_is_obeyed_and_removed(workspace):
    (workspace.path / "run").mkdir()
    (workspace.path / "run/STOP").touch()
    settings = [*SETTINGS, "trainer.devices=2"]
    stopped = workspace.train(*settings, name="run", status=75)
    assert not (stopped.folder / "STOP").exists()
    assert check_stop_and_resume(workspace, stopped, "STOP", *settings) == 1


def test_the_file_save_goes_once_its_checkpoint_is_there_and_the_run_goes_on(workspace):
    endless = "trainer={max_steps: 1e6, devices: 2, log_every_n_steps: 1000}"
    with running(workspace, endless) as (process, run):
        for count in (1, 2):
            (run.folder / "SAVE").touch()
            wait_until(lambda: not (run.folder / "SAVE").exists())
            assert len(run.saved_steps()) == count
        (run.folder / "STOP").touch()
        process.communicate(timeout=120)
    assert process.returncode == 75
    assert len(run.column("step", "checkpoint")) == 3


def test_each_attempt_has_max_time_anew_and_advances(workspace):
    settings = ["trainer={max_steps: 7, val_check_interval: 2}", "data.val_fraction=0.1"]
    for attempts in range(1, 9):  # noqa: B007
        run = workspace.train(*settings, "trainer.max_time=0.000001s", name="run", status=None)
        if run.records()[-1]["status"] == "finished":
            break
        assert (run.records()[-1]["exit_status"], run.records()[-1]["reason"]) == (
            75,
            "trainer.max_time is nearly up",
        )
    whole = workspace.train(*settings, "trainer.max_time=01:00:00")
    assert attempts > 3
    assert outcome(run) == outcome(whole)
    assert run.records("val") == whole.records("val")


def test_an_attempt_that_must_overrun_max_time_says_why_and_takes_one_step(workspace):
    settings = ["trainer={val_check_interval: 1, max_time: 0.000001s}", "data.val_fraction=0.1"]
    first = workspace.train(*settings, name="run", status=75)
    assert (first.stderr, first.saved_steps(), first.records("val")) == ("", [1], [])
    second = workspace.train(*settings, name="run", status=75)
    assert second.stderr.count("warning: trainer.max_time is up") == 1
    assert (second.saved_steps()[-1], second.column("step", "val")) == (2, [1])


@pytest.mark.parametrize(("max_time", "status", "last_step"), [("00:50:00", 75, 3), ("01:10:00", 0, 6)])
def test_the_measured_time_of_a_save_is_logged_and_reserved(workspace, max_time, status, last_step):
    """The first save seems to take 20 minutes. With two more such saves reserved, the run needs an hour."""
    slow = inject("wait go", "write weights-00000-000.safetensors 1", seconds=20 * 60)
    settings = ["trainer.max_steps=6", f"trainer.max_time={max_time}", "checkpoint.every_n_steps=1"]
    with running(workspace, *settings, env=slow) as (process, run):
        wait_until(lambda: '"step":2' in (run.folder / "metrics.jsonl").read_text())
        (workspace.path / "go").touch()
        process.communicate(timeout=120)
    assert process.returncode == status
    assert run.column("save_ms", "checkpoint")[0] >= 20 * 60 * 1000
    assert run.saved_steps()[-1] == last_step


def test_a_stop_after_a_skipped_batch_keeps_the_new_position_and_scale(workspace):
    settings = ["trainer.precision=fp16", "amp={initial_scale: 1e9, hysteresis: 1}"]
    for _ in range(2):
        stopped = workspace.train(
            *settings, name="run", env=inject("signal 15", "write metrics.jsonl 1"), status=75
        )
    assert stopped.saved_steps() == [0]
    assert stopped.manifest()["samples"] == 24
    assert outcome(workspace.train(*settings, name="run")) == outcome(workspace.train(*settings))


def test_a_kill_just_after_the_final_validation_does_not_record_it_twice(workspace):
    """The kill comes as the validation's losses are added to the final checkpoint's manifest."""
    kill = inject("signal 9", "write manifest.json.partial 1")
    killed = workspace.train(*SETTINGS, name="run", env=kill, status=-signal.SIGKILL)
    assert killed.column("step", "val")[-2:] == [12, 12]
    assert not killed.manifest()["val_losses"]
    resumed = workspace.train(*SETTINGS, name="run")
    assert resumed.manifest()["val_losses"]
    assert resumed.records("val") == workspace.train(*SETTINGS).records("val")
