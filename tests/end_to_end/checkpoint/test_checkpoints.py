"""Saving: in the background, through kills and faults of the storage, and what is kept."""

import json
import os
import shutil
import threading
import time

import pytest
from safetensors.numpy import load_file, save_file

from support.faults import inject
from support.harness import Run, digests, outcome, read_checkpoint, snapshot
from support.processes import finish_tasks, running, srun_tasks, wait_until

SAVING = "checkpoint={every_n_steps: 2, keep_last: 1}"


@pytest.mark.parametrize(
    ("ranks", "step"), [(1, 3), (1, 7), (1, 16), pytest.param(2, 7, marks=pytest.mark.long)]
)
def test_a_run_killed_with_signal_9_goes_on_bit_for_bit(workspace, ranks, step):
    """The checkpoint lies inside the first epoch, on its end or in the third."""
    (workspace.path / "input.txt").write_text((workspace.path / "input.txt").read_text()[:1100])
    settings = [
        f"trainer={{max_steps: 24, precision: fp16, val_check_interval: 5, devices: {ranks}}}",
        "model={dropout: 0.1, attention_dropout: 0.1}",
        "data.val_fraction=0.29",  # This leaves an epoch of 8 batches.
        "amp={initial_scale: 2097152, loss_scale_window: 3, hysteresis: 1}",
        "optim.sched={name: CosineAnnealing, warmup_steps: 9}",
        f"checkpoint.every_n_steps={step}",
    ]
    whole = workspace.train(*settings)
    kill = inject("signal 9", "write weights-00000-000.safetensors 3")
    workspace.train(*settings, name="run", env=kill, status=-9 if ranks == 1 else 1)
    resumed = workspace.train(*settings, name="run")
    assert f"resuming at step {step} " in resumed.stdout
    assert min(whole.column("step", "skip")) <= step < max(whole.column("step", "skip"))
    assert outcome(resumed) == outcome(whole)
    assert resumed.column("position") == whole.column("position")
    assert resumed.records("val") == whole.records("val")


def test_a_run_resumes_at_sample_one_billion(workspace):
    far = "spikes.skip_positions=[[6, 999999999]]"
    workspace.train(far, "trainer.max_steps=2", name="run")
    resumed = workspace.train(far, name="run")
    assert resumed.column("position") == [0, 10**9, 10**9 + 6, 10**9 + 12]
    assert outcome(resumed) == outcome(workspace.train(far))


def save_points(workspace, layout):
    """Leaves a run at step 2 in `half`. Returns its settings, final outcome and later fault points."""
    settings = [SAVING, "data.val_fraction=0.1", "checkpoint.keep_best=0", layout]
    workspace.train(*settings, name="half", env=inject("signal 15", "write metrics.jsonl 1"), status=75)
    shutil.copytree(workspace.path / "half", workspace.path / "whole")
    whole = workspace.train(*settings, name="whole", env=inject(log=workspace.path / "points"))
    points = (workspace.path / "points").read_text().splitlines()
    return settings, outcome(whole), [point for point in points if "metrics" not in point]


def test_the_old_checkpoint_goes_only_once_the_new_one_is_durable(workspace):
    points = save_points(workspace, "trainer.devices=2")[2]
    files = [f"{kind}-0000{rank}-000.safetensors" for kind in ("weights", "optimizer") for rank in (0, 1)]
    order = ["sync manifest.json 1", "sync partial 1", "rename partial 1", "sync checkpoints 1"]
    places = [points.index(point) for point in [*order, "rename step-00000002 1"]]
    assert places == sorted(places)
    assert all(points.index(f"sync {file} 1") < places[0] for file in files)


@pytest.mark.parametrize("fault", ["signal 9", "error", "blip"])
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_fault_at_any_write_sync_or_rename_leaves_a_run_that_resumes(workspace, fault, ranks):
    settings, expected, points = save_points(workspace, f"trainer.devices={ranks}")
    assert {point.split()[0] for point in points} == {"write", "sync", "close", "rename"}
    for number, point in enumerate(points):
        name = f"at-{number}"
        shutil.copytree(workspace.path / "half", workspace.path / name)
        status = {"signal 9": -9 if ranks == 1 else 1, "error": 1, "blip": 0}[fault]
        run = workspace.train(*settings, name=name, env=inject(fault, point), status=status)
        if fault != "signal 9":
            assert f"{name}/checkpoints" in run.stderr and "Input/output error" in run.stderr, point
            assert run.stderr.count("error: ") == status, point
        if fault != "blip":
            run = workspace.train(*settings, name=name)
            assert "resuming at step" in run.stdout or "already finished" in run.stdout, point
            assert run.stderr == "", point
        assert outcome(run) == expected, point
        assert "partial" not in " ".join(os.listdir(run.folder / "checkpoints")) or "already" in run.stdout


def test_a_full_disk_is_reported_with_its_path_and_costs_no_checkpoint(workspace):
    settings = [SAVING, "trainer.max_steps=6"]
    full = inject("full", "write optimizer-00000-000.safetensors 4")
    run = workspace.train(*settings, name="run", env=full, status=1)
    assert ".safetensors: cannot write: No space left on device" in run.stderr.splitlines()[-1]
    assert run.records()[-1]["status"] == "failed"
    assert os.listdir(run.folder / "checkpoints") == ["step-00000002"]
    assert outcome(workspace.train(*settings, name="run")) == outcome(workspace.train(*settings))


def test_space_is_checked_at_the_start(workspace):
    run = workspace.train(env=inject(free=100 * 1024), status=2)
    assert "has 100.0 KiB free, and a checkpoint takes 4" in run.stderr
    assert not run.records("train")
    assert "the disk may fill up" in workspace.train(env=inject(free=1024 * 1024)).stderr


def test_a_brief_fault_of_the_metrics_file_loses_no_record(workspace):
    assert workspace.train(env=inject("blip", "write metrics.jsonl 2")).column("step") == [1, 2, 3, 4]


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_goes_on_while_a_slow_rank_writes_and_the_old_checkpoint_stays(workspace, ranks):
    layout = f"trainer.devices={ranks}"
    slow = inject("wait go", f"write weights-0000{ranks - 1}-000.safetensors 3")
    saving = "checkpoint={every_n_steps: 3, keep_last: 1, at_end: false}"
    with running(workspace, layout, saving, "trainer.max_steps=8", env=slow) as (process, run):
        wait_until(lambda: '"step":8' in (run.folder / "metrics.jsonl").read_text())
        assert run.saved_steps() == [3]
        workspace.call("export", "run", "exported")
        (workspace.path / "go").touch()
        assert process.wait(120) == 0
    assert run.saved_steps() == [6]
    assert digests(run.states()) == outcome(workspace.train(layout, "trainer.max_steps=6"))[1]
    assert all(record["stall_ms"] > 0 and record["bytes"] > 0 for record in run.records("checkpoint"))


def test_a_state_larger_than_the_buffer_streams_through_it(workspace):
    small = ["checkpoint.buffer_mb=0.05", "trainer.devices=2"]
    run = workspace.train(*small, "trainer.max_steps=2", name="run")
    sizes = [file.stat().st_size for file in run.checkpoints()[0].glob("*.safetensors")]
    assert sum(sizes) > 400_000 and max(sizes) < 0.05 * 2**20 / 3
    assert outcome(workspace.train(*small, name="run")) == outcome(workspace.train("trainer.devices=2"))


def test_damage_to_any_ranks_part_is_found(workspace):
    run = workspace.train("checkpoint.every_n_steps=1", "trainer.devices=3", name="run")
    expected = outcome(run)
    cut = run.checkpoints()[-1] / "optimizer-00002-000.safetensors"
    cut.write_bytes(cut.read_bytes()[:-1])
    flipped = run.checkpoints()[-2] / "weights-00001-000.safetensors"
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    resumed = workspace.train("trainer.devices=3", name="run")
    assert resumed.stderr.count(cut.name) == resumed.stderr.count(flipped.name) == 1
    assert "resuming at step 2" in resumed.stdout
    assert outcome(resumed) == expected


def errors_from_separate_folders(workspace, *overrides, status):
    """Runs two ranks, of which the second works in the folder `other`."""
    arguments = [f"data.train={workspace.path / 'input.txt'}", *overrides]
    with srun_tasks(workspace, [arguments] * 2, folders=[".", "other"]) as tasks:
        return finish_tasks(tasks, status)[1]


def test_a_folder_that_the_ranks_do_not_share_is_refused_at_the_start(workspace):
    (workspace.path / "other").mkdir()
    errors = errors_from_separate_folders(workspace, "run.dir=run", status=2)
    assert errors.count("is not the folder that rank 0 sees") == 1
    assert not Run(workspace.path / "run").records("train")


def test_a_perturbed_copy_is_named_and_not_saved(workspace):
    workspace.call("export", workspace.train().folder, "model")
    shutil.copytree(workspace.path / "model", workspace.path / "other/model")
    file = workspace.path / "other/model/model.safetensors"
    tensors = load_file(file)
    tensors["transformer.ln_f.bias"].view("uint32")[3] ^= 1
    save_file(tensors, file, {"format": "pt"})
    folder = workspace.path / "run"
    errors = errors_from_separate_folders(
        workspace, f"run.dir={folder}", "model.from=model", "data.tokenizer=bytes", "optim.lr=0", status=1
    )
    assert errors.count("final_norm.bias on rank 1 differs from its copy on rank 0") == 1
    assert Run(folder).saved_steps() == []


OVERFITS = ["data.val=other.txt", "trainer={max_steps: 14, val_check_interval: 1}", "optim.lr=0.03"]


def test_the_last_every_mth_and_the_best_are_kept(workspace):
    (workspace.path / "other.txt").write_text("The Quick Brown Fox Jumps over the lazy dog. " * 9)
    keep = "checkpoint={every_n_steps: 1, keep_last: 2, keep_every_n_steps: 6, keep_best: 2}"
    run = workspace.train(*OVERFITS, keep)
    best = [record["step"] for record in sorted(run.records("val"), key=lambda record: record["loss"])]
    assert not {6, 12, 13, 14} & set(best[:2])
    assert run.saved_steps() == sorted([*best[:2], 6, 12, 13, 14])
    assert f"step {best[0]}" in workspace.call("export", run.folder, "best", "--best")[0]

    sets = "data.val={seen: input.txt, unseen: other.txt}"
    chosen = workspace.train(*OVERFITS, sets, "checkpoint={on_best: true, best_set: unseen, keep_last: 1}")
    assert chosen.saved_steps() == [best[0], 14]
    assert digests(read_checkpoint(chosen.checkpoints()[0])) == digests(
        read_checkpoint(run.folder / f"checkpoints/step-{best[0]:08}")
    )
    assert "the sets are seen, unseen" in workspace.refusal(sets, "checkpoint.best_set=val")
    unscored = workspace.train().folder
    assert "none is the best" in workspace.call("export", unscored, "none", "--best", status=2)[1]


def test_an_error_loses_no_checkpoint_that_was_on_its_way(workspace):
    settings = ["checkpoint.every_n_steps=1", "optim.lr=1e30", "amp.max_consecutive_skips=1"]
    assert workspace.train(*settings, "trainer.devices=2", status=3).saved_steps() == [1]


def foreign_lock(beat):
    return f"process 7 on elsewhere\nboot 00000000\nbeat {beat:012}\n"


def test_a_live_run_on_another_host_holds_its_folder_and_a_lost_one_does_not(workspace):
    lock = workspace.train(name="run").folder / "run.lock"
    assert not lock.exists()
    lock.write_text(foreign_lock(0))
    done = threading.Event()

    def beat():
        while not done.wait(0.1):
            with lock.open("r+") as file:
                file.write(foreign_lock(time.monotonic_ns() // 10**6))

    host = threading.Thread(target=beat)
    host.start()
    try:
        refused = workspace.train("trainer.max_steps=5", name="run", status=2)
    finally:
        done.set()
        host.join()
    assert "in use by a live run (process 7 on elsewhere)" in refused.stderr
    assert workspace.train("trainer.max_steps=5", name="run").saved_steps() == [4, 5]


def test_a_run_whose_folder_another_host_took_leaves_it_alone(workspace):
    pause = inject("wait go", "write metrics.jsonl 2")
    endless = ("trainer.max_steps=1e6", "trainer.log_every_n_steps=1000")
    with running(workspace, *endless, env=pause) as (process, run):
        lock = run.folder / "run.lock"
        wait_until(lambda: "beat 000000000001" in lock.read_text())
        lock.write_text(foreign_lock(0))
        (workspace.path / "go").touch()
        assert "another host took the folder" in process.communicate(timeout=120)[1]
    assert lock.read_text() == foreign_lock(0)
    assert run.saved_steps() == run.records("end") == []


def test_a_checkpoint_is_no_run_folder(workspace):
    folder = workspace.train().checkpoints()[0]
    before = snapshot(folder)
    assert "is a checkpoint" in workspace.train(name=str(folder), status=2).stderr
    assert snapshot(folder) == before
    assert json.loads(before[folder / "manifest.json"])["version"] == 2
