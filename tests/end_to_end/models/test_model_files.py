"""Damaged and unusual model folders, the hub's cache, and what an export leaves behind."""

import json
import random
import shutil
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.harness import edit_json, snapshot

NORM = "model.norm.weight"


@pytest.fixture(scope="module")
def original(shared_workspace):
    run = shared_workspace.train(
        "model={arch: llama, num_layers: 1, hidden_size: 8, ffn_hidden_size: 8}", "trainer.max_steps=1"
    )
    shared_workspace.call("export", run.folder, "model")
    return shared_workspace.path / "model"


@pytest.fixture
def model(workspace, original):
    return shutil.copytree(original, workspace.path / "model")


def export_error(workspace, *options):
    stderr = workspace.command_error("export", "model", "out", *options, writes_no="*out*")
    assert len(stderr) < 600
    return stderr


def split(path):
    content = path.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    return content[8:end], content[end:]


def joined(header, data):
    return struct.pack("<Q", len(header)) + header + data


def with_norm(**changes):
    def edit(header, data):
        entries = json.loads(header)
        entries[NORM] |= changes
        return joined(json.dumps(entries).encode(), data)

    return edit


DAMAGE = {
    "empty": (lambda header, data: b"", "only 0 bytes"),
    "lfs": (lambda header, data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "html": (lambda header, data: b"<!DOCTYPE html><html></html>", "no header"),
    "cut-header": (lambda header, data: joined(header, data)[:50], "ends inside its header"),
    "cut-data": (lambda header, data: joined(header, data[:-1]), "truncated"),
    "trailing": (lambda header, data: joined(header, data + b"xx"), "2 bytes follow the last tensor"),
    "huge-header": (lambda header, data: struct.pack("<Q", 2**63) + header, "the limit is 16.0 MiB"),
    "deep": (lambda header, data: joined(b'{"a":' + b"[" * 10**6, data), "deeper than 64"),
    "twice": (
        lambda header, data: joined(header.replace(b"lm_head.weight", NORM.encode()), data),
        "occurs twice",
    ),
    "syntax": (lambda header, data: joined(header.replace(b":", b";", 1), data), "column 16"),
    "overlap": (with_norm(data_offsets=[0, 32]), "those before it end at"),
    "backwards": (with_norm(data_offsets=[32, 0]), f"tensor {NORM} is described as"),
    "fraction": (with_norm(shape=[8.5]), f"tensor {NORM} is described as"),
    "overflow": (with_norm(shape=[2**62, 2**62]), f"tensor {NORM} has 32 bytes"),
    "integers": (with_norm(dtype="I32"), "is not fp32, bf16 or fp16"),
    "reshaped": (with_norm(shape=[2, 4]), "calls for [8]"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_safetensors_file_is_refused_with_place_and_cause(workspace, model, kind):
    edit, message = DAMAGE[kind]
    path = model / "model.safetensors"
    path.write_bytes(edit(*split(path)))
    stderr = export_error(workspace)
    assert "model/model.safetensors: " in stderr
    assert message in stderr


def shard(model):
    tensors = load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    files = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensor for name, tensor in tensors.items() if files[name] == file}, model / file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return files


def test_an_index_that_disagrees_with_its_files_is_refused(workspace, model):
    files = shard(model)
    other = ({*files.values()} - {files[NORM]}).pop()
    for weight_map, message in [
        (files | {NORM: "part-2.safetensors"}, "no file of this folder"),
        (files | {NORM: f"../model/{other}"}, "no file of this folder"),
        (files | {NORM: 3}, "no file of this folder"),
        (files | {NORM: other}, "does not hold it"),
        ([], "no weight_map"),
    ]:
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
        stderr = export_error(workspace)
        assert "index.json: " in stderr
        assert message in stderr


def test_a_config_past_the_limits_is_refused_and_one_from_windows_is_not(workspace, model):
    path = model / "config.json"
    text = path.read_text()
    for content, message in [
        (text + " " * 2**24, "the limit"),
        ("[" * 10**5, "deeper than 64"),
        (text[:100], "line 6"),
        ("[]", "model_type is missing"),
        (text.replace('"num_hidden_layers": 1', '"num_hidden_layers": 9999999'), "from 1 to 4,096"),
        (text.replace('"hidden_size": 8', '"hidden_size": 16777216'), "calls for [256, 16777216]"),
    ]:
        path.write_text(content)
        assert message in export_error(workspace)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    workspace.call("export", "model", "out")


def mutated(content, rng):
    """Makes one random change, either to the bytes or to a value in the JSON tree."""
    if rng.random() < 0.4:
        at = rng.randrange(len(content))
        return (
            content[:at]
            + rng.choice([b"", b"9", b'"', b"\xff", b"-", b"{"])
            + content[at + rng.choice([0, 1, 9]) :]
        )
    node = tree = json.loads(content)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.2:
            break
        node = node[key]
    node[key] = rng.choice(
        [None, True, 0, -1, 3, 2**24, 2**63, 2**70, 0.5, 1e300, "", "x", [], [[]], {}, {"a": 1}]
    )
    return json.dumps(tree).encode()


@pytest.mark.parametrize("trials", [25, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json", "part-0.safetensors"])
def test_any_mutation_is_refused_or_leaves_the_weights_as_they_were(workspace, model, original, name, trials):
    shard(model)
    path, out = model / name, workspace.path / "out"
    header, data = split(path) if name.startswith("part") else (path.read_bytes(), None)
    refusals = 0
    for seed in range(trials):
        content = mutated(header, random.Random(seed))
        path.write_bytes(content if data is None else joined(content, data))
        with workspace.start("export", "model", "out") as process:
            stderr = process.communicate()[1]
        if process.returncode == 0:
            assert (out / "model.safetensors").read_bytes() == (
                original / "model.safetensors"
            ).read_bytes(), seed
            shutil.rmtree(out)
        else:
            assert (process.returncode, stderr[:12], out.exists()) == (2, "error: model", False), (
                seed,
                stderr,
            )
            refusals += 1
    assert refusals > trials / 5


def test_companions_travel_through_a_run_to_its_export(workspace, model):
    (model / "chat_template.jinja").write_text("{{ messages }}")
    (model / "generation_config.json").write_text('{"eos_token_id": [10, 0], "pad_token_id": 0, "top_k": 3}')
    no_shape = "model={num_layers: null, hidden_size: null, num_attention_heads: null, from: model}"
    run = workspace.train(no_shape, f"data.cache_dir={workspace.path}/cache")
    expected = {path.name: path.read_bytes() for path in model.iterdir()}
    shutil.rmtree(model)
    workspace.call("export", run.folder, "out")
    exported = {path.name: path.read_bytes() for path in (workspace.path / "out").iterdir()}
    assert {name for name in exported | expected if exported[name] != expected[name]} == {
        "config.json",
        "model.safetensors",
    }
    assert json.loads(exported["config.json"])["eos_token_id"] == [10, 0]


def test_a_model_from_scratch_exports_with_its_tokenizers_end_token(workspace, model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer["added_tokens"] = [{"id": 256, "content": "<|endoftext|>", "special": True, **flags}]
    (workspace.path / "tokenizer.json").write_text(json.dumps(tokenizer))
    run = workspace.train("model.arch=llama", "data={tokenizer: tokenizer.json, cache_dir: cache}")
    workspace.call("export", run.folder, "out")
    for name in ("config.json", "generation_config.json"):
        assert json.loads((workspace.path / "out" / name).read_text())["eos_token_id"] == 256


def test_token_ids_survive_without_a_generation_config(workspace, model):
    edit_json(model / "config.json", eos_token_id=7)
    workspace.call("export", "model", "out")
    for name in ("config.json", "generation_config.json"):
        assert json.loads((workspace.path / "out" / name).read_text())["eos_token_id"] == 7


def test_an_export_that_fails_midway_changes_nothing(workspace, model, original):
    tensors = load_file(model / "model.safetensors")
    tensors[NORM][3] = 7e4
    save_file(tensors, model / "model.safetensors")
    assert "too large for fp16" in export_error(workspace, "--dtype", "fp16")
    old = shutil.copytree(original, workspace.path / "old")
    before = snapshot(old), sorted(old.iterdir())
    workspace.call("export", "model", "old", "--force", "--dtype", "fp16", status=2)
    assert (snapshot(old), sorted(old.iterdir())) == before


def test_an_export_clears_what_a_killed_one_left_and_sets_another_template_aside(workspace, model):
    (workspace.path / "out/.partial").mkdir(parents=True)
    (workspace.path / "out/.partial/model.safetensors").write_text("half")
    workspace.call("export", "model", "out/")
    (workspace.path / "out/chat_template.jinja").write_text("another model's")
    workspace.call("export", "model", "out", "--force")
    names = {path.name for path in (workspace.path / "out").iterdir()}
    assert names == {path.name for path in model.iterdir()} | {"chat_template.jinja.old-1"}


def test_a_hub_name_is_found_in_a_cache_that_was_filled_by_hand(workspace, model):
    cache = {"HF_HUB_CACHE": str(workspace.path / "hub")}
    assert "does not have it" in workspace.command_error("export", "some/tiny-llama", "out", env=cache)
    entry = workspace.path / "hub/models--some--tiny-llama"
    (entry / "snapshots/0a1b").mkdir(parents=True)
    for path in model.iterdir():
        (entry / "snapshots/0a1b" / path.name).symlink_to(path)
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text("0a1b")
    workspace.call("export", "some/tiny-llama", "out", env=cache)
    assert (workspace.path / "out/model.safetensors").read_bytes() == (
        model / "model.safetensors"
    ).read_bytes()


@pytest.mark.long
def test_export_streams_a_tensor_that_is_larger_than_its_memory(workspace, model):
    rows = 2**24  # The embedding then takes 512 MiB in fp32.
    edit_json(model / "config.json", vocab_size=rows, tie_word_embeddings=True)
    tensors = load_file(model / "model.safetensors")
    del tensors["lm_head.weight"]
    table = tensors["model.embed_tokens.weight"] = np.arange(rows * 8, dtype=np.float32).reshape(rows, 8)
    save_file(tensors, model / "model.safetensors")
    workspace.call("export", "model", "out", launcher=["prlimit", f"--data={300 * 2**20}"])
    assert np.array_equal(
        load_file(workspace.path / "out/model.safetensors")["model.embed_tokens.weight"], table
    )
