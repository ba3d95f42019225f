"""model.add_tokens: the tokenizer's new ids, and the rows that the embedding and the head gain."""

import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from support.data_files import one_epoch, write_jsonl
from support.harness import Run, assert_close, outcome
from support.tokenizer_zoo import install

TOKENS = ["<|go|>", "[STOP]"]
ADD = f"model.add_tokens={json.dumps(TOKENS)}"
TUNING = ["data.train=marked.jsonl", "data.cache_dir=cache"]
TABLES = ["token_embedding.weight", "head.weight"]
IDS = 601  # The tokenizer has this many to begin with.


@pytest.fixture(scope="module")
def models(shared_workspace):
    """The models are named after their tables. `bytes` has no tokenizer file, and `bare` no tokenizer."""
    workspace = shared_workspace
    assert install(workspace, "gpt2").get_vocab_size() == IDS
    records = [{"prompt": f"<|go|>rank {number}", "completion": " sums[STOP]"} for number in range(24)]
    write_jsonl(workspace.path / "marked.jsonl", records)
    untied = ["data.tokenizer=tok", "model.tie_embeddings=false"]
    workspace.train("data.tokenizer=tok", "model.tie_embeddings=true", name="tied")
    workspace.train(*untied, name="untied")
    workspace.train(*untied, f"model.vocab_size={IDS + 1}", name="one-spare")
    workspace.train(*untied, "model.vocab_size=640", name="padded")
    workspace.train(name="bytes")
    tokens = workspace.write_tokens("ids.bin", range(100))
    workspace.train(f"data.train={tokens}", f"model.vocab_size={IDS}", name="bare")
    workspace.call("export", "untied", "folder")
    return workspace


def weights_of(workspace, name):
    return Run(workspace.path / ("untied" if name == "folder" else name)).state()


@pytest.mark.parametrize(
    ("base", "more"),
    [(base, []) for base in ["tied", "untied", "one-spare", "padded", "folder", "bytes"]]
    + [(base, ["data.tokenizer=tok"]) for base in ["padded", "bare"]],
)
def test_new_rows_start_as_the_mean_and_the_others_stay(models, base, more):
    run = models.train(f"model.from={base}", ADD, *TUNING, *more, "optim.lr=0", "trainer.max_steps=1")
    first = 256 if base == "bytes" else IDS
    assert f'added tokens: "<|go|>" is {first}, "[STOP]" is {first + 1}' in run.stdout
    assert "warning" not in run.stderr
    before, after = weights_of(models, base), run.state()
    assert before.keys() == after.keys()
    for name, old in before.items():
        if name not in TABLES:
            assert (after[name] == old).all()
            continue
        mean = old[:first].astype(float).mean(0)
        expected = np.concatenate([old[:first], [mean, mean], old[first + 2 :]])
        assert after[name] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "layout", [["parallel.tensor=2"], ["parallel.pipeline=2"], ["parallel.zero_stage=3"]]
)
def test_no_layout_changes_the_result(models, layout):
    common = ["model.from=untied", ADD, *TUNING]
    assert_close(models.train(*common, "trainer.devices=2", *layout), models.train(*common))


@pytest.mark.parametrize("base", ["padded", "folder", "bytes"])
def test_the_tokens_survive_resuming_scoring_generating_and_exporting(models, base):
    copy, name = f"{base}-copy", f"{base}-tuned"
    shutil.copytree(models.path / base, models.path / copy)
    common = [f"model.from={copy}", ADD, *TUNING, "data.val=marked.jsonl"]

    def scored():
        return json.loads(models.call("eval", "tiny.yaml", *common, f"run.dir={name}")[0])["loss"]

    unchanged = models.train(*common, "optim.lr=0", "trainer.max_steps=1")
    assert scored() == pytest.approx(unchanged.column("loss", "val")[-1], rel=1e-6)
    whole = models.train(*common, "trainer.max_steps=50")
    models.train(*common, name=name)
    shutil.rmtree(models.path / copy)
    resumed = models.train(*common, "trainer.max_steps=50", name=name)
    assert outcome(resumed) == outcome(whole)
    assert "warning" not in resumed.stderr
    models.call("train", f"{name}/config.yaml")
    assert scored() == pytest.approx(whole.column("loss", "val")[-1], rel=1e-6)

    options = ["--prompt=<|go|>rank 3", "--temperature=0", "--max-tokens=8", "--device=cpu"]
    assert " sums[STOP]" in models.call("generate", name, *options)[0]
    models.call("export", name, f"{base}-out")
    library = Tokenizer.from_file(str(models.path / f"{base}-out/tokenizer.json"))
    expected = library.encode("<|go|>rank 0").ids + library.encode(" sums[STOP]").ids
    assert one_epoch(models, *common, f"run.dir={name}")[0]["ids"][: len(expected)] == expected
    assert library.decode(expected) == "rank 0 sums"


def test_a_tokenizer_that_has_outgrown_its_model(models):
    shutil.copytree(models.path / "folder", models.path / "outgrown")
    library = Tokenizer.from_file(str(models.path / "folder/tokenizer.json"))
    library.add_special_tokens(TOKENS)
    library.save(str(models.path / "outgrown/tokenizer.json"))
    common = ["model.from=outgrown", *TUNING]
    assert "name it in model.add_tokens, or set model.vocab_size" in models.refusal(*common)
    assert "model.vocab_size is 700, but model.from has" in models.refusal(*common, "model.vocab_size=700")
    expected = outcome(models.train("model.from=folder", ADD, *TUNING))
    assert outcome(models.train(*common, ADD)) == expected
    assert outcome(models.train(*common, f"model.vocab_size={IDS + 2}")) == expected


@pytest.mark.parametrize(
    ("more", "size"), [([], 258), (["data.tokenizer=tok"], IDS + 2), (["model.from=tied"], IDS + 2)]
)
def test_a_run_and_its_plan_have_the_grown_vocabulary(models, more, size):
    repeated = f"model.add_tokens={json.dumps(TOKENS * 2)}"
    assert len(models.train(repeated, *TUNING, *more).state()[TABLES[0]]) == size
    data = TUNING if more == ["data.tokenizer=tok"] else ["data.train=absent.txt"]
    assert f"vocabulary {size}" in models.call("plan", "tiny.yaml", ADD, *more, *data)[0]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model.from=bare"], "model.from has no tokenizer"),
        (["data.train={path: ids.bin, format: uint16}", "model.vocab_size=300"], "needs a tokenizer"),
        (["model.vocab_size=257"], "model.vocab_size is 257, but model.add_tokens needs 258"),
        (['model.add_tokens=[""]'], "model.add_tokens must be a list of tokens"),
        ([f"model.add_tokens=[{'x' * 1025}]"], "the limit is 1024"),
        (["model.arch=speech"], "model.add_tokens has no meaning for speech"),
    ],
)
def test_tokens_that_cannot_be_added_are_refused(models, overrides, cause):
    assert cause in models.refusal(ADD, *overrides)
