"""Data that changes under a run, or a damaged cache entry, never reaches the weights."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest

from support.data_files import CACHED, write_jsonl, write_megatron
from support.harness import Run, outcome, sample_text
from support.processes import finish_tasks, srun_tasks, wait_for_save, wait_for_steps
from support.tokenizer_zoo import install

ENDLESS = ["run.dir=run", "trainer.max_steps=1000000", "trainer.log_every_n_steps=1"]
RECORDS = ["data.cache_dir=cache", "data.train=a.jsonl"]
MEGATRON = ["data.train=m", "model.vocab_size=256", "data.isolate_documents=true"]


@pytest.fixture
def files(workspace):
    install(workspace, "gpt2")
    texts = [sample_text(12, seed) for seed in range(30)]
    write_jsonl(workspace.path / "a.jsonl", [{"prompt": text[:4], "completion": text[4:]} for text in texts])
    write_megatron(workspace.path / "m", [list(text.encode()) for text in texts])
    (workspace.path / "val.txt").write_text(sample_text(100, seed=1))
    return workspace


def truncate(path):
    path.write_bytes(b"")


def overwrite(path):
    """Changes the file in place, and keeps its size."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\1" * (path.stat().st_size // 4))


def overwrite_and_keep_times(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def append(path):
    with path.open("ab") as file:
        file.write(b"more")


def delete(path):
    path.unlink()


CAUSES = {
    truncate: "was truncated from",
    overwrite: "was overwritten",
    overwrite_and_keep_times: "was overwritten",
    append: "grew from",
    delete: "was deleted or moved",
}


@contextmanager
def under_way(workspace, *overrides):
    with workspace.start("tiny.yaml", *ENDLESS, *overrides) as process:
        try:
            wait_for_steps(process, 2)
            yield process
        finally:
            process.terminate()


def check_stops_after_a_save(workspace, overrides, pattern, change):
    """The saved state must be the one that a run on the untouched file has at that step."""
    with under_way(workspace, *overrides) as process:
        [path] = workspace.path.glob(pattern)
        original = path.read_bytes()
        change(path)
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, stderr.count("error: ")) == (2, 1), stderr
    assert f"{path.relative_to(workspace.path)}: it {CAUSES[change]}" in stderr
    run = Run(workspace.path / "run")
    step = int(re.search(r"The run is saved at step (\d+)", stderr)[1])
    assert run.saved_steps()[-1] == run.column("step")[-1] == step
    assert run.records()[-1]["status"] == "failed"

    path.write_bytes(original)
    further = [*overrides, f"trainer.max_steps={step + 1}", "checkpoint.allow_changes=[trainer.max_steps]"]
    assert outcome(workspace.train(*further, name="run")) == outcome(workspace.train(*further))


@pytest.mark.parametrize(
    ("overrides", "pattern", "change"),
    [
        *(([], "input.txt", change) for change in CAUSES),
        (["trainer.devices=2"], "input.txt", overwrite),
        (["trainer.devices=2", "parallel.pipeline=2"], "input.txt", truncate),
        (MEGATRON, "m.bin", overwrite),
        (MEGATRON, "m.idx", truncate),
        (CACHED, "input.txt", overwrite),
        (CACHED, "cache/*/tokens.bin", truncate),
        ([*RECORDS, "trainer.devices=2"], "a.jsonl", delete),
        (RECORDS, "cache/*/scored", overwrite),
        (RECORDS, "cache/*/single-*/rows", overwrite),
        (["data.val=val.txt", "trainer.val_check_interval=3", "trainer.devices=2"], "val.txt", overwrite),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else None,
)
def test_a_change_stops_the_run_after_a_save(files, overrides, pattern, change):
    check_stops_after_a_save(files, overrides, pattern, change)


@pytest.mark.parametrize(
    ("overrides", "pattern", "change"),
    [
        (["speech.cache_mb=0", "trainer.devices=2"], "corpus/audio/train-3.wav", overwrite),
        ([], "corpus/audio/train-20.wav", delete),
        ([], "corpus/train.lst", append),
    ],
    ids=["read-again", "kept-in-memory", "list"],
)
def test_changed_speech_stops_the_run_after_a_save(speech, overrides, pattern, change):
    check_stops_after_a_save(speech, overrides, pattern, change)


def test_a_change_that_only_one_rank_can_see_stops_all_after_a_save(workspace):
    """Each rank has its own copy of the text, as on a host's local disk."""
    (workspace.path / "other").mkdir()
    copy = shutil.copy(workspace.path / "input.txt", workspace.path / "other/input.txt")
    run = Run(workspace.path / "run")
    with srun_tasks(
        workspace, [[f"run.dir={run.folder}", *ENDLESS[1:]]] * 2, folders=[".", "other"]
    ) as ranks:
        wait_for_steps(ranks[0], 2)
        overwrite(copy)
        _, errors = finish_tasks(ranks, status=2)
    assert errors.count("input.txt: it was overwritten") == 1
    assert outcome(run) == outcome(
        workspace.train("trainer.devices=2", f"trainer.max_steps={run.saved_steps()[-1]}")
    )


def test_a_large_file_is_known_by_its_size_and_times(workspace):
    with (workspace.path / "large.bin").open("wb") as file:
        file.truncate(65 * 2**20)
    with under_way(
        workspace, "data.train={path: large.bin, format: uint32}", "model.vocab_size=9"
    ) as process:
        with (workspace.path / "large.bin").open("r+b") as file:
            file.write(b"\1")
        assert "large.bin: it was overwritten or touched" in process.communicate(timeout=60)[1]


def test_the_same_contents_are_no_change(workspace):
    path = workspace.path / "input.txt"
    with under_way(workspace) as process:
        path.touch()
        path.chmod(0o600)
        shutil.copy(path, workspace.path / "copy.txt").replace(path)
        (workspace.path / "run/SAVE").touch()
        wait_for_save(process)
        wait_for_steps(process, 3)
        process.terminate()
        assert "error" not in process.communicate(timeout=60)[1]
    assert process.returncode == 75


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (CACHED, "tokens.bin"),
        *((RECORDS, name) for name in ("tokens.idx", "scored", "lines", "facts", "reading", "single-*/rows")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_cache_entry_is_refused_and_can_be_made_again(files, overrides, name):
    shown, _ = files.call("data", "tiny.yaml", *overrides)
    [path] = files.path.glob(f"cache/*/{name}")
    overwrite_and_keep_times(path)
    error = files.refusal(*overrides)
    assert error.startswith(f"error: {path.parent.relative_to(files.path)}: ")
    assert "damaged; delete" in error
    shutil.rmtree(path.parent)
    assert files.call("data", "tiny.yaml", *overrides)[0] == shown
