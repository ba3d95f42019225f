"""A run's folder, or its checkpoints, going missing under a run or between two attempts."""

import os
import shutil

import pytest

from support.faults import inject
from support.harness import Run, outcome, snapshot
from support.processes import paused

SETTINGS = ["trainer.max_steps=8", "checkpoint.every_n_steps=3"]
BEFORE_ANY_SAVE = "write metrics.jsonl 2"
DURING_A_SAVE = "write weights-00000-000.safetensors 3"


def check_goes_on(workspace, stopped, name, *settings):
    """The last step is saved in the folder `name`, and from there the run ends as an unbroken one."""
    rescued = Run(workspace.path / name)
    step = rescued.column("step")[-1]
    assert stopped.stderr.count("error: ") == 1
    assert f"step {step} is saved in " in stopped.stderr
    assert rescued.saved_steps()[-1] == step
    assert outcome(workspace.train(*settings, name=name)) == outcome(workspace.train(*settings))


@pytest.mark.parametrize(("point", "ranks"), [(BEFORE_ANY_SAVE, 1), (DURING_A_SAVE, 1), (DURING_A_SAVE, 2)])
def test_a_moved_run_is_saved_in_its_new_place_and_is_not_restarted(workspace, point, ranks):
    settings = [*SETTINGS, f"trainer.devices={ranks}"]
    with paused(workspace, point, *settings, "--max-restarts=1", status=2) as run:
        run.folder.rename(workspace.path / "moved")
    assert f"run was moved to {workspace.path}/moved during the run" in run.stderr
    assert not run.folder.exists()
    assert not (workspace.path / "moved/run.lock").exists()
    check_goes_on(workspace, run, "moved", *settings)


@pytest.mark.parametrize(
    "extra",
    [
        [],
        # With so small a buffer, files of the save have yet to be created when their folder goes.
        pytest.param(["trainer.devices=2", "checkpoint.buffer_mb=0.1"], marks=pytest.mark.long),
    ],
)
def test_a_deleted_run_is_saved_beside_its_folder_with_its_records(workspace, extra):
    with paused(workspace, DURING_A_SAVE, *SETTINGS, *extra, status=2) as run:
        shutil.rmtree(run.folder.rename(workspace.path / "doomed"))
    assert "run was " in run.stderr
    assert not run.folder.exists()
    check_goes_on(workspace, run, "run.rescued-1", *SETTINGS, *extra)


@pytest.mark.parametrize("part", ["", "checkpoints"])
def test_a_folder_that_takes_the_runs_place_is_left_alone(workspace, part):
    other = workspace.train("optim.lr=0.5", *SETTINGS).folder / part
    with paused(workspace, BEFORE_ANY_SAVE, *SETTINGS, status=2) as run:
        shutil.rmtree(run.folder / part)
        other.rename(run.folder / part)
        before = snapshot(run.folder / part)
    assert f"{os.path.normpath('run/' + part)} was replaced" in run.stderr
    assert snapshot(run.folder / part) == before
    check_goes_on(workspace, run, "run.rescued-1", *SETTINGS)


@pytest.mark.parametrize("point", [BEFORE_ANY_SAVE, DURING_A_SAVE])
def test_a_run_whose_checkpoints_go_saves_anew_and_stops(workspace, point):
    with paused(workspace, point, *SETTINGS, status=1) as run:
        (run.folder / "checkpoints").rename(workspace.path / "elsewhere")
    assert "run/checkpoints was moved to " in run.stderr
    assert run.records()[-1]["status"] == "failed"
    check_goes_on(workspace, run, "run", *SETTINGS)


def test_a_loss_is_noticed_with_no_save_in_sight(workspace):
    with paused(
        workspace, BEFORE_ANY_SAVE, "trainer={max_steps: 1e6, log_every_n_steps: 1e6}", status=1
    ) as run:
        (run.folder / "checkpoints").rmdir()
    assert "run/checkpoints was removed" in run.stderr
    assert run.saved_steps() == run.column("step")[-1:]


def test_a_run_with_nowhere_to_save_says_so(workspace):
    (workspace.path / "disk/run").mkdir(parents=True)
    with paused(workspace, BEFORE_ANY_SAVE, name="disk/run", status=2) as run:
        shutil.rmtree(workspace.path / "disk")
    assert "disk/run was removed during the run; step " in run.stderr
    assert "could not be saved" in run.stderr
    assert not (workspace.path / "disk").exists()


def test_a_final_checkpoint_that_is_deleted_during_validation_is_written_again(workspace):
    with paused(workspace, "write metrics.jsonl 6", "data.val=input.txt", status=0) as run:
        shutil.rmtree(run.checkpoints()[0])
    assert outcome(run) == outcome(workspace.train("data.val=input.txt"))


def test_deleting_the_records_is_warned_of(workspace):
    with paused(workspace, BEFORE_ANY_SAVE, status=0) as run:
        (run.folder / "metrics.jsonl").unlink()
    assert "warning: run/metrics.jsonl was removed during the run" in run.stderr


@pytest.mark.parametrize("emptied", [False, True], ids=["missing", "empty"])
@pytest.mark.parametrize("origin", [[], ["checkpoint.from=source"]], ids=["scratch", "branch"])
def test_a_run_whose_checkpoints_are_gone_does_not_start_again(workspace, origin, emptied):
    workspace.train("trainer.max_steps=2", name="source")
    run = workspace.train(*origin, name="run")
    (run.folder / "checkpoints").rename(workspace.path / "elsewhere")
    if emptied:
        (run.folder / "checkpoints").mkdir()
    before = snapshot(run.folder)
    longer = [*origin, "trainer.max_steps=6"]
    refused = workspace.train(*longer, name="run", status=2)
    assert "records a checkpoint at step 4, but run/checkpoints" in refused.stderr
    assert snapshot(run.folder) == before
    (workspace.path / "elsewhere").rename(run.folder / "checkpoints")
    assert "resuming at step 4" in workspace.train(*longer, name="run").stdout


def test_a_run_that_finished_unsaved_is_extended_only_by_starting_anew(workspace):
    workspace.train("checkpoint.at_end=false", name="run")
    refused = workspace.train("trainer.max_steps=6", name="run", status=2)
    assert "finished at step 4 without a checkpoint" in refused.stderr
    assert workspace.train("trainer.max_steps=6", "--fresh", name="run").column("step") == [1, 2, 3, 4, 5, 6]


def test_a_run_killed_before_its_first_checkpoint_starts_again_with_a_warning(workspace):
    workspace.train(name="run", env=inject("signal 9", "write metrics.jsonl 3"), status=-9)
    again = workspace.train(name="run")
    assert "reached step 2 but ended before its first checkpoint" in again.stderr
    assert outcome(again) == outcome(workspace.train())


def test_going_back_to_an_older_checkpoint_is_warned_of(workspace):
    run = workspace.train(*SETTINGS, name="run")
    shutil.rmtree(run.checkpoints()[-1])
    assert (
        "step-00000008 is gone, so the run goes back to step 6"
        in workspace.train(*SETTINGS, name="run").stderr
    )
