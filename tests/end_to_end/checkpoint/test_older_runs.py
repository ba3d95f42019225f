"""Runs and cache entries in older_runs/, which the first release stored, go on as they were or say why not.

`PYTHONPATH=.. python test_older_runs.py PROGRAM` makes that folder again with the released program.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from support.harness import Run, Workspace

STORED = Path(__file__).parent / "older_runs"

CONFIG = """\
trainer: {device: cpu, threads: 1, max_steps: 2, global_batch_size: 3}
model: {num_layers: 1, hidden_size: 4, num_attention_heads: 2}
data: {train: a.txt, tokenizer: letters.json, seq_length: 4, cache_dir: cache}
optim: {name: sgd, lr: 0.5}
"""

RUNS = {
    "notes": ["data.train=notes/*.txt", "data.val_fraction=0.4"],
    "records": ["data.train=a.jsonl", "data.val=a.txt", "trainer.limit_val_batches=99"],
    "flat": ["data.train=tree/x/**.jsonl"],
    "deep": ["data.train=tree/**/*.txt"],
    "deep-val": ["data.val=tree/**/*.txt"],
    "limited": ["data.val=a.txt", "trainer.limit_val_batches=1"],
}


def write_data(workspace):
    def text(size, seed):
        return "".join("abc"[(seed + place * place // 3 + place // 7) % 3] for place in range(size))

    letters = {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "added_tokens": [{"id": 4, "content": "<eos>", "special": True}],
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "ab": 3}, "merges": ["a b"]},
    }
    records = [{"prompt": text(2, seed), "completion": text(3, seed + 1)} for seed in range(7)]
    files = {
        "tiny.yaml": CONFIG,
        "letters.json": json.dumps(letters),
        "a.txt": text(200, 0),
        "a.jsonl": "".join(json.dumps(record) + "\n" for record in records),
        "tree/x/b.jsonl": json.dumps({"text": text(50, 1)}),
        **{
            f"tree/{name}.txt": text(30 + seed, seed) for seed, name in enumerate(["top", "x/one", "x/y/two"])
        },
        # There are enough notes for them to share a cache entry.
        **{f"notes/{seed}.txt": text(seed // 2, seed) for seed in range(70)},
    }
    for name, contents in files.items():
        (workspace.path / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.path / name).write_text(contents)


@pytest.fixture
def stored(workspace):
    write_data(workspace)
    shutil.copytree(STORED, workspace.path, dirs_exist_ok=True)
    return workspace


def go_on(workspace, name, *overrides, **options):
    return workspace.train(*RUNS[name], "trainer.max_steps=4", *overrides, name=name, **options)


def last_losses(run):
    return run.column("loss")[-2:] + run.column("loss", "val")[-1:]


@pytest.mark.parametrize("name", ["notes", "records", "flat"])
def test_a_run_whose_samples_are_the_same_goes_on_as_it_did(stored, name):
    run = go_on(stored, name)
    assert "resuming at step 2" in run.stdout
    assert last_losses(run) == pytest.approx(json.loads((STORED / "losses.json").read_text())[name], rel=1e-5)
    # The entry of a.txt is used as it is. That of a.jsonl is built anew, since records are now read by shape.
    assert name != "records" or re.findall(r"tokenized (\S+):", run.stderr) == ["a.jsonl"]


@pytest.mark.parametrize(
    ("name", "key", "reason"),
    [
        ("deep", "data.train", "read tree/**/*.txt as tree/*/*.txt, now 3, since ** stands for any number"),
        ("deep-val", "data.val", "read tree/**/*.txt as tree/*/*.txt, now 3"),
        ("limited", "trainer.limit_val_batches", "was the first batches of each set"),
    ],
)
def test_a_run_whose_samples_would_change_needs_permission_once(stored, name, key, reason):
    stderr = go_on(stored, name, status=2).stderr
    assert f"\n  {key}: was " in stderr
    assert reason in stderr
    assert Run(stored.path / name).saved_steps() == [2]
    assert "resuming at step 2" in go_on(stored, name, f"checkpoint.allow_changes=[{key}]").stdout
    assert "resuming at step 4" in go_on(stored, name, "trainer.max_steps=5").stdout


def test_a_finished_run_with_a_limited_validation_is_still_finished(stored):
    assert "already finished" in stored.train(*RUNS["limited"], name="limited").stdout


@pytest.mark.parametrize("name", ["scored", "single-*/rows"])
def test_damage_to_an_older_cache_entry_of_records_does_not_reach_the_run(stored, name):
    [path] = stored.path.glob(f"cache/*/{name}")
    path.write_bytes(bytes(24) + path.read_bytes()[24:])
    expected = json.loads((STORED / "losses.json").read_text())["records"]
    assert last_losses(go_on(stored, "records")) == pytest.approx(expected, rel=1e-5)


def store_runs(program, workspace):
    write_data(workspace)
    shutil.rmtree(STORED, ignore_errors=True)
    losses = {}
    for name in sorted(RUNS, key=lambda name: name != "records"):
        workspace.train(*RUNS[name], name=name, program=program)
        shutil.copytree(workspace.path / name / "checkpoints", STORED / name / "checkpoints")
        if name == "records":
            shutil.copytree(workspace.path / "cache", STORED / "cache")
        losses[name] = last_losses(go_on(workspace, name, program=program))
    (STORED / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store_runs(Path(sys.argv[1]).resolve(), Workspace(Path(scratch)))
