"""Checkpoints, and what the same command does to a folder that holds a run."""

import json
import shutil
from pathlib import Path

import pytest

from support.harness import Run, assert_close, outcome, sample_text, snapshot
from support.processes import killed_on_exit, wait_for_save

SETTINGS = (
    "model.dropout=0.1",
    "data.val_fraction=0.7",  # This leaves an epoch of 12 steps and a third.
    "trainer={max_steps: 16, val_check_interval: 4}",
    "optim.sched={name: CosineAnnealing, warmup_steps: 3}",
    "checkpoint={every_n_steps: 5, keep_last: 9}",
)


def cut_back_to_step_5(run):
    """Leaves the run as if it had been killed while saving step 10, in the middle of a log line."""
    run.checkpoints()[1].rename(run.folder / "checkpoints/partial-0")
    for folder in run.checkpoints()[1:]:
        shutil.rmtree(folder)
    with (run.folder / "metrics.jsonl").open("a") as file:
        file.write('{"event":"train","st')


@pytest.mark.parametrize(
    "extra",
    [
        (),
        ("trainer.precision=fp16", "amp={initial_scale: 1048576, loss_scale_window: 2}", "trainer.devices=2"),
    ],
    ids=["fp32", "fp16-with-overflows"],
)
def test_a_resumed_run_repeats_the_unbroken_one_bit_for_bit(workspace, extra):
    whole = workspace.train(*SETTINGS, *extra, name="run")
    expected, validations = outcome(whole), whole.records("val")
    assert any(step > 5 for step in whole.column("step", "skip")) == bool(extra)
    cut_back_to_step_5(whole)
    resumed = workspace.train(*SETTINGS, *extra, name="run")
    assert "resuming at step 5" in resumed.stdout
    assert outcome(resumed) == expected
    assert resumed.records("val") == validations
    assert resumed.column("step", "checkpoint") == [5, 10, 15, 16]


def test_a_checkpoint_of_three_ranks_goes_on_on_one_two_and_four(workspace):
    settings = [*SETTINGS, "optim.lr=1e-3"]
    reference = workspace.train(*settings)
    source = workspace.train(*settings, "trainer.devices=3")
    assert {file.name[-21:-16] for file in source.checkpoints()[0].glob("*.safetensors")} == {
        "00000",
        "00001",
        "00002",
    }
    cut_back_to_step_5(source)
    for ranks in (1, 2, 4):
        shutil.copytree(source.folder, workspace.path / f"on-{ranks}")
        resumed = workspace.train(*settings, f"trainer.devices={ranks}", name=f"on-{ranks}")
        assert "resuming at step 5" in resumed.stdout
        assert resumed.column("position") == reference.column("position")
        assert_close(resumed, reference)


def test_a_killed_run_resumes_and_holds_its_folder_until_then(workspace):
    saving = "checkpoint.every_n_steps=3"
    with killed_on_exit(
        workspace.start("tiny.yaml", "run.dir=run", saving, "trainer.max_steps=1e6")
    ) as process:
        wait_for_save(process)
        assert "in use by a live run" in workspace.train(name="run", status=2).stderr
    end = f"trainer.max_steps={int(max((workspace.path / 'run/checkpoints').glob('step-*')).name[-8:]) + 2}"
    resumed = workspace.train(end, "checkpoint.allow_changes=[trainer.max_steps]", name="run")
    assert outcome(resumed) == outcome(workspace.train(end))


def test_a_finished_run_is_left_alone_until_its_end_moves(workspace):
    run = workspace.train(name="run")
    before = snapshot(run.folder)
    assert (
        "already finished" in workspace.train("trainer={devices: 2, log_every_n_steps: 1}", name="run").stdout
    )
    assert snapshot(run.folder) == before
    assert outcome(workspace.train("trainer.max_steps=6", name="run")) == outcome(
        workspace.train("trainer.max_steps=6")
    )
    assert run.column("status", "end") == ["finished", "finished"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.lr=0.5", "optim.lr: was 0.01, now 0.5"),
        ("run.seed=1", "run.seed: was 1234, now 1"),
        ("trainer.max_steps=3", "trainer.max_steps: was 4, now 3"),
        ("trainer.precision=bf16", "now bf16"),
        ("model.num_layers=1", "model.num_layers: was 2, now 1"),
    ],
)
@pytest.mark.parametrize("saved", [True, False], ids=["checkpoint", "no-checkpoint"])
def test_a_changed_setting_is_refused_with_nothing_touched(workspace, override, message, saved):
    run = workspace.train(f"checkpoint.at_end={saved}", name="run")
    before = snapshot(run.folder)
    assert message in workspace.train(override, "trainer.devices=2", name="run", status=2).stderr
    assert snapshot(run.folder) == before


def test_allow_changes_applies_the_new_setting_but_no_new_shape(workspace):
    workspace.train(name="run")
    run = workspace.train(
        "optim.lr=0.5", "trainer.max_steps=5", "checkpoint.allow_changes=[optim.lr]", name="run"
    )
    assert "optim.lr: was 0.01, now 0.5" in run.stdout
    assert run.column("lr") == [0.01] * 4 + [0.5]
    reshaped = ["model.num_layers=1", "trainer.max_steps=6", "checkpoint.allow_changes=[model, optim]"]
    assert "another shape" in workspace.train(*reshaped, name="run", status=2).stderr


def test_changed_data_is_named(workspace):
    workspace.train(name="run")
    (workspace.path / "input.txt").write_text(sample_text(4000, seed=1))
    assert "data.train: was input.txt (4,000 tokens" in workspace.train(name="run", status=2).stderr


def test_fresh_moves_the_old_run_aside_only_once_the_new_one_is_valid(workspace):
    old = outcome(workspace.train(name="run"))
    workspace.train("--fresh", "data.train=absent.txt", name="run", status=2)
    assert not (workspace.path / "run.old-1").exists()
    for _ in range(2):
        assert workspace.train("--fresh", "optim.lr=0.5", name="run/").column("lr") == [0.5] * 4
    assert outcome(workspace.train(name="run.old-1")) == old
    assert (workspace.path / "run.old-2/metrics.jsonl").exists()


@pytest.mark.parametrize("file", ["config.yaml", "metrics.jsonl"])
def test_a_users_own_file_is_not_overwritten(workspace, file):
    shutil.copy(workspace.path / "tiny.yaml", workspace.path / file)
    assert f"{file} was not written by a run" in workspace.train(name=".", status=2).stderr


def test_fresh_does_not_move_the_data_away(workspace):
    (workspace.path / "run").mkdir()
    shutil.copy(workspace.path / "input.txt", workspace.path / "run")
    workspace.train("--fresh", "data.train=run/input.txt", name="run")
    again = workspace.train("--fresh", "data.train=run/input.txt", name="run", status=2)
    assert "run/input.txt is in it" in again.stderr
    assert not (workspace.path / "run.old-1").exists()


def test_a_run_that_finished_without_a_checkpoint_is_not_trained_again(workspace):
    run = workspace.train("checkpoint.at_end=false", name="run")
    before = snapshot(run.folder)
    assert "already finished" in workspace.train("trainer.devices=2", name="run").stdout
    assert snapshot(run.folder) == before


def test_auto_keeps_the_precision_that_a_run_began_with(workspace):
    workspace.train("trainer.precision=bf16", name="run")
    assert workspace.train("trainer.max_steps=5", name="run").manifest()["precision"] == "bf16"
    assert "already finished" in workspace.train("trainer={max_steps: 5, precision: bf16}", name="run").stdout


def test_a_kill_during_the_last_validation_loses_no_step(workspace):
    (workspace.path / "long.txt").write_text(sample_text(100_000) * 300)
    with killed_on_exit(workspace.start("tiny.yaml", "run.dir=run", "data.val=long.txt")) as process:
        wait_for_save(process)
    run = workspace.train("data.val=long.txt", "trainer.limit_val_batches=1", name="run")
    assert "resuming at step 4" in run.stdout
    assert [record["event"] for record in run.records()] == ["train"] * 4 + ["checkpoint", "val", "end"]
    assert run.manifest()["val_losses"] == {"val": run.column("loss", "val")[0]}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "file", ["weights-00000-000.safetensors", "optimizer-00000-000.safetensors", "manifest.json"]
)
def test_a_damaged_checkpoint_is_passed_over_but_never_for_a_new_start(workspace, file):
    run = workspace.train("checkpoint.every_n_steps=2", name="run")
    expected = outcome(run)
    flip_a_bit(run.checkpoints()[-1] / file)
    resumed = workspace.train(name="run")
    assert f"step-00000004/{file}" in resumed.stderr
    assert "resuming at step 2" in resumed.stdout
    assert outcome(resumed) == expected
    for folder in run.checkpoints():
        flip_a_bit(folder / file)
    assert "every checkpoint is damaged" in workspace.train(name="run", status=2).stderr


def test_a_checkpoint_of_a_later_format_is_not_passed_over(workspace):
    run = workspace.train("checkpoint.every_n_steps=2", name="run")
    (run.checkpoints()[-1] / "manifest.json").write_text(json.dumps(run.manifest() | {"version": 99}))
    assert "version 99 is newer" in workspace.train(name="run", status=2).stderr


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_of_each_format_continues_as_it_did_when_written(workspace, version):
    """This also pins the data order and the dropout masks, on which stored runs depend."""
    shutil.copytree(Path(__file__).parent / "format_1", workspace.path, dirs_exist_ok=True)
    if version == 2:  # format_2 holds the same run, as three ranks saved it.
        shutil.rmtree(workspace.path / "run/checkpoints")
        shutil.copytree(Path(__file__).parent / "format_2", workspace.path / "run/checkpoints")
    assert Run(workspace.path / "run").manifest()["version"] == version
    expected = json.loads((workspace.path / "continuation.json").read_text())
    run = workspace.train("trainer.max_steps=6", config="run/config.yaml", name="run")
    assert "resuming at step 3" in run.stdout
    assert run.column("loss")[3:] == pytest.approx(expected["loss"], rel=1e-5)
    assert run.column("tokens")[3:] == expected["tokens"]
