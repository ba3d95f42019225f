"""Models, tokenizers and data that are named on the hub: what is downloaded, and which commit counts."""

import json
import socket

import pyarrow.parquet
import pytest
import yaml
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download, try_to_load_from_cache
from safetensors.numpy import load, save

from support.harness import outcome, sample_text
from support.hub_mock import Answer
from support.speech_corpus import add_speech

MODEL = "acme/tiny-0.1"
FROM = f"model={{from: {MODEL}, num_layers: null, hidden_size: null, num_attention_heads: null}}"
OFFLINE = {"HF_HUB_OFFLINE": "Yes"}
UNNEEDED = {"README.md", "pytorch_model.bin", "onnx/config.json"}


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def with_other_weights(files):
    tensors = {name: 2 * tensor for name, tensor in load(files["model.safetensors"]).items()}
    return files | {"model.safetensors": save(tensors)}


def exported(workspace, source, **options):
    """Returns the sum of the weights that `source` stands for, and what the command told of."""
    _, stderr = workspace.call("export", source, "out", "--force", **options)
    return weight_sum({"model.safetensors": (workspace.path / "out/model.safetensors").read_bytes()}), stderr


def weight_sum(files):
    return sum(float(tensor.sum()) for _, tensor in sorted(load(files["model.safetensors"]).items()))


def records(seed):
    return "".join(json.dumps({"text": sample_text(300, seed + i)}) + "\n" for i in range(4)).encode()


DATASET = {
    "README.md": b"A dataset.",
    "data/train-0.jsonl": records(0),
    "data/train-1 é#.jsonl": records(10),
    "data/test-0.jsonl": records(20),
    "other/deep/more.jsonl": records(30),
}
DATA = "hf://datasets/acme/notes"


@pytest.fixture
def unreachable():
    """An endpoint at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{reserved.getsockname()[1]}"}


def test_a_model_trains_as_its_folder_does_and_only_what_is_needed_comes(workspace, hub, model_files):
    write_files(workspace.path / "local", model_files)
    run = workspace.train(FROM)
    assert outcome(run) == outcome(workspace.train(FROM, "model.from=local"))
    assert hub.downloads() == sorted(set(model_files) - UNNEEDED)
    assert f"downloading model.safetensors of {MODEL} at {hub.commit[:7]}" in run.stderr
    assert "download" not in run.stdout
    config = yaml.safe_load((run.folder / "config.yaml").read_text())
    assert (config["model"]["from"], config["run"]["hub_commits"]) == (MODEL, {MODEL: hub.commit})

    hub.requests.clear()
    assert workspace.train(FROM).stderr == ""
    assert [request.path for request in hub.requests] == [f"/api/models/{MODEL}/revision/main"]


def test_huggingface_hub_finds_what_was_downloaded(workspace, hub, model_files):
    hub.publish("datasets/acme/notes", DATASET)
    workspace.train(FROM, f"data.train={DATA}/other")
    offline = {"cache_dir": hub.cache, "local_files_only": True}
    assert snapshot_download(MODEL, **offline).endswith(hub.commit)
    for name in set(model_files) - UNNEEDED:
        with open(hf_hub_download(MODEL, name, **offline), "rb") as file:
            assert file.read() == model_files[name]
    assert hf_hub_download("acme/notes", "other/deep/more.jsonl", repo_type="dataset", **offline)
    known_to_be_absent = try_to_load_from_cache(MODEL, "chat_template.jinja", cache_dir=hub.cache)
    assert known_to_be_absent is not None and not isinstance(known_to_be_absent, str)
    scan = scan_cache_dir(hub.cache)
    assert scan.warnings == []
    assert {(repo.repo_id, *repo.refs) for repo in scan.repos} == {(MODEL, "main"), ("acme/notes", "main")}

    # The library, asking the same hub, finds nothing to download. The cache can also be moved.
    hub.requests.clear()
    hf_hub_download(MODEL, "model.safetensors", cache_dir=hub.cache, endpoint=hub.hub.url, token=False)
    assert hub.downloads() == [] and hub.seen("storage GET") == []
    moved = hub.cache.rename(workspace.path / "moved [*]")
    workspace.train(
        FROM, f"data.train={DATA}/**/*.jsonl", env=OFFLINE | {"HF_HUB_CACHE": str(moved)}, status=2
    )
    workspace.train(FROM, f"data.train={DATA}/other/*/*.jsonl", env=OFFLINE | {"HF_HUB_CACHE": str(moved)})


def test_what_huggingface_hub_downloaded_is_found(workspace, hub, model_files):
    hub.publish("datasets/acme/notes", DATASET)
    online = {"cache_dir": hub.cache, "endpoint": hub.hub.url, "token": False}
    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"], **online)
    hf_hub_download("acme/notes", "data/train-0.jsonl", repo_type="dataset", **online)
    hub.requests.clear()
    run = workspace.train(FROM, f"data.train={DATA}/data/train-*", env=OFFLINE)
    assert "it is unknown whether more would match" in run.stderr
    assert hub.requests == []
    workspace.train(FROM, f"data.train={DATA}/data/train-*")
    assert hub.downloads() == ["data/train-1 é#.jsonl"]


def test_shards_come_by_their_index(workspace, hub, model_files):
    tensors = load(model_files["model.safetensors"])
    places = {name: f"model-{number % 5}.safetensors" for number, name in enumerate(tensors)}
    files = {file: save({n: tensors[n] for n in tensors if places[n] == file}) for file in places.values()}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    files["config.json"] = model_files["config.json"]
    hub.publish("acme/shards", files | {"consolidated.safetensors": b"a twin"})
    assert exported(workspace, "acme/shards")[0] == weight_sum(model_files)
    assert hub.downloads() == sorted(files)

    next(hub.cache.glob("*shards/snapshots/*/model-3.safetensors")).resolve().unlink()
    assert "lacks its model-3.safetensors" in workspace.command_error(
        "export", "acme/shards", "x", env=OFFLINE
    )
    assert exported(workspace, "acme/shards")[0] == weight_sum(model_files)


def test_a_revision_is_a_branch_a_tag_or_a_commit(workspace, hub, model_files):
    other = with_other_weights(model_files)
    commit = hub.publish(MODEL, other, ref="refs/pr/1")
    assert exported(workspace, MODEL)[0] == weight_sum(model_files)
    hub.requests.clear()
    assert exported(workspace, f"{MODEL}@refs/pr/1")[0] == weight_sum(other)
    assert hub.downloads() == ["model.safetensors"]
    hub.requests.clear()
    assert exported(workspace, f"hf://{MODEL}@{commit}")[0] == weight_sum(other)
    assert exported(workspace, f"{MODEL}@refs/pr/1", env=OFFLINE)[0] == weight_sum(other)
    assert exported(workspace, MODEL, env={"TRANSFORMERS_OFFLINE": "1"})[0] == weight_sum(model_files)
    assert hub.requests == []


def test_a_cached_model_serves_when_the_hub_does_not(workspace, hub, model_files, unreachable):
    exported(workspace, MODEL)
    total, stderr = exported(workspace, MODEL, env=unreachable)
    assert total == weight_sum(model_files) and f"using commit {hub.commit[:7]} from the cache" in stderr
    assert workspace.train(FROM, "trainer.devices=2", env=unreachable).stderr.count("from the cache") == 1
    hub.requests.clear()
    hub.change("revision", lambda _: Answer(503), times=1)
    assert "HTTP status 503" in exported(workspace, MODEL)[1]
    assert len(hub.requests) == 1

    # A plan of a newer commit, which takes no weights, leaves the whole model for use without a network.
    hub.publish(MODEL, with_other_weights(model_files))
    workspace.call("plan", "tiny.yaml", FROM)
    assert exported(workspace, MODEL, env=OFFLINE)[0] == weight_sum(model_files)
    assert exported(workspace, MODEL)[0] == 2 * weight_sum(model_files)
    assert exported(workspace, MODEL, env=OFFLINE)[0] == 2 * weight_sum(model_files)


@pytest.mark.parametrize("saves", [True, False])
def test_a_run_keeps_its_commits_when_main_moves(workspace, hub, model_files, saves):
    hub.publish("datasets/acme/notes", DATASET)
    hub.publish("acme/words", {"tokenizer.json": model_files["tokenizer.json"]})
    names = [
        FROM,
        f"data={{train: '{DATA}/data/train-*', val: {DATA}/data/test-0.jsonl, tokenizer: acme/words}}",
    ]
    whole = workspace.train(*names)
    if saves:
        workspace.train(*names, "trainer.max_steps=2", name="run")
    else:
        (workspace.path / "run").mkdir()
        (workspace.path / "run/config.yaml").write_text((whole.folder / "config.yaml").read_text())

    hub.publish(MODEL, with_other_weights(model_files))
    hub.publish(
        "datasets/acme/notes", DATASET | {"data/train-2.jsonl": records(40), "data/test-0.jsonl": records(5)}
    )
    hub.publish("acme/words", {"tokenizer.json": b"damaged"})
    elsewhere = {"HF_HUB_CACHE": str(workspace.path / "another host")}
    assert outcome(workspace.train(*names, name="run", env=elsewhere)) == outcome(whole)

    hub.requests.clear()
    score = json.loads(workspace.call("eval", "tiny.yaml", "run.dir=run", *names)[0])
    assert score["loss"] == pytest.approx(whole.column("loss", "val")[-1], rel=1e-6)
    assert "train-2" not in workspace.call("data", "tiny.yaml", "run.dir=run", *names)[0]
    assert hub.requests == []
    assert "tokenizer.json" in workspace.train(*names, "--fresh", name="run", status=2).stderr


def test_plan_and_data_take_no_weights_and_eval_no_training_data(workspace, hub, model_files):
    hub.publish("datasets/acme/notes", DATASET)
    data = f"data={{train: '{DATA}/data/train-*', val: {DATA}/data/test-0.jsonl}}"
    assert "is not on this machine" in workspace.call("plan", "tiny.yaml", FROM, data)[0]
    workspace.call("data", "tiny.yaml", FROM)
    assert hub.downloads() == sorted(set(model_files) - UNNEEDED - {"model.safetensors"})
    hub.requests.clear()
    workspace.call("eval", "tiny.yaml", FROM, data)
    assert hub.downloads() == ["data/test-0.jsonl", "model.safetensors"]
    workspace.train(FROM, data)
    assert "is not on this machine" not in workspace.call("plan", "tiny.yaml", FROM, data)[0]


def test_a_tokenizer_comes_without_its_model(workspace, hub):
    assert workspace.train(f"data.tokenizer={MODEL}").manifest()["tokenizer"] == "tokenizer.json"
    hub.publish("datasets/acme/notes", DATASET)
    stdout, _ = workspace.call("tokenize", f"--tokenizer={MODEL}", "--out=ids", f"{DATA}/other/**")
    assert "4 documents" in stdout
    generate = ["generate", "run-1", "--prompt=the", "--max-tokens=3", "--temperature=0", "--device=cpu"]
    assert workspace.call(*generate, f"--tokenizer={MODEL}")[0] == workspace.call(*generate)[0]
    assert "model.safetensors" not in hub.downloads()


@pytest.mark.parametrize(
    "pattern", ["data/train-*.jsonl", "data", "d*", "**/more.jsonl", "data/test-0.jsonl"]
)
def test_a_dataset_reads_as_its_files_on_disk_do(workspace, hub, pattern):
    hub.publish("datasets/acme/notes", {"README.md": b""})
    hub.publish("datasets/acme/notes", DATASET, ref="refs/convert/parquet")
    write_files(workspace.path / "local", DATASET)
    local = workspace.train(f"data.train=local/{pattern}")
    assert outcome(workspace.train(f"data.train={DATA}@refs/convert/parquet/{pattern}")) == outcome(local)
    assert hub.downloads() == [file["path"].removeprefix("local/") for file in local.manifest()["data"]]


def test_parquet_comes_from_the_storage_and_reads_as_jsonl_does(workspace, hub):
    write_files(workspace.path, {"local.jsonl": records(0)})
    rows = pyarrow.Table.from_pylist([json.loads(line) for line in records(0).splitlines()])
    pyarrow.parquet.write_table(rows, workspace.path / "rows.parquet")
    hub.publish(
        "datasets/acme/notes", {"data/train-0.parquet": (workspace.path / "rows.parquet").read_bytes()}
    )
    run = workspace.train(f"data.train={DATA}/data/train-*.parquet")
    assert outcome(run) == outcome(workspace.train("data.train=local.jsonl"))
    assert len(hub.seen("storage GET")) == 1


def test_a_speech_corpus_comes_as_a_folder(workspace, hub):
    corpus = add_speech(workspace).path / "corpus"
    (corpus / "test.lst").unlink()
    files = {f"corpus/{path.relative_to(corpus)}": path.read_bytes() for path in corpus.rglob("*.*")}
    hub.publish("datasets/acme/notes", files)
    run = workspace.train(f"data={{train: {DATA}/corpus, val: null}}")
    assert outcome(run) == outcome(workspace.train("data.val=null"))


def test_a_missing_private_or_gated_model_says_which_and_what_to_do(workspace, hub, model_files, unreachable):
    def error(name, **env):
        return workspace.command_error("export", name, "out", writes_no="out", env=env)

    # The mock is no proxy, and so refuses a tunnel as a firewall's proxy would.
    secure = unreachable["HF_ENDPOINT"].replace("http:", "https:")
    firewall = {"HF_ENDPOINT": secure, "https_proxy": hub.hub.url, "no_proxy": "", "NO_PROXY": ""}
    for stderr, cause in [
        (error("runs/tpyo"), "does not exist, or is private; check the name, or set HF_TOKEN"),
        (error("runs/tpyo", HF_TOKEN="hf_a"), "the token in HF_TOKEN is valid"),
        (error("runs/tpyo", **unreachable), "check the network"),
        (error("runs/tpyo", **firewall), "the proxy answers with HTTP status 501"),
        (error("runs/tpyo", **OFFLINE), "HF_HUB_OFFLINE forbids a download"),
    ]:
        assert "runs/tpyo: no such folder" in stderr and "As a name on the Hugging Face hub" in stderr
        assert cause in stderr and "trying again" not in stderr
    assert not hub.cache.exists()
    hub.requests.clear()
    for path in ["tpyo", "./runs/tpyo", "runs/a/b", "../tpyo", f"{MODEL}@../x", "runs/config.json"]:
        assert "no such folder" in error(path)
    assert hub.requests == []

    assert "this model has no revision v2" in error(f"{MODEL}@v2")
    assert "this model has no revision" in error(f"{MODEL}@{'0' * 40}")
    hub.gated[MODEL] = "hf_right"
    assert f"is gated; accept its terms at {hub.hub.url}/{MODEL}, and set HF_TOKEN" in error(MODEL)
    assert "is gated, and the token in HF_TOKEN has no access" in error(MODEL, HF_TOKEN="hf_wrong")
    assert "HF_ENDPOINT must be a URL" in error(MODEL, HF_ENDPOINT="nonsense")

    config = json.dumps(json.loads(model_files["config.json"]) | {"model_type": "t5"}).encode()
    for files, cause in [
        (
            {"config.json": model_files["config.json"], "pytorch_model.bin": b""},
            "only files such as pytorch_model",
        ),
        ({"model.gguf": b""}, "it has no config.json"),
        ({"adapter_config.json": b"{}"}, "PEFT adapter"),
        (model_files | {"config.json": config}, "t5"),
    ]:
        hub.publish("acme/odd", files)
        assert cause in error("acme/odd")
    assert "model.safetensors" not in hub.downloads()


def test_a_bad_dataset_is_refused_with_the_way_out(workspace, hub):
    hub.publish("datasets/acme/notes", DATASET)
    examples = "it has files such as data/test-0.jsonl, data/train-0.jsonl, other/deep/more.jsonl"
    for path, cause in [
        (DATA, f"add a file, a folder or a glob after its name; {examples}"),
        (f"{DATA}/train.jsonl", f"no file matches train.jsonl; {examples}"),
        (f"{DATA}@v2/data", "this dataset has no revision v2"),
        (f"{DATA}x/data", "the dataset does not exist, or is private"),
        (f"{DATA}/../x", "does not stay within the dataset"),
        ("hf://acme/notes/data", "write hf://datasets/OWNER/NAME[@REVISION]/GLOB"),
    ]:
        assert cause in workspace.refusal(f"data.train={path}")
    assert "is no commit" in workspace.refusal(
        f"data.train={DATA}/data", "run.hub_commits={datasets/acme/notes: ../x}"
    )
    assert hub.downloads() == []

    # Without the hub, a part of the matching files must not pass for all.
    workspace.train(f"data.train={DATA}/data/train-0.jsonl")
    assert "lacks its data/train-1" in workspace.refusal(f"data.train={DATA}/data/train-*", env=OFFLINE)
