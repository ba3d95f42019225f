"""Validation and `trainer eval` score the samples and the weights that were asked for, and say which."""

import json
import re

import numpy as np
import pytest

from support.data_files import write_jsonl
from support.harness import CONFIG, sample_text
from support.speech_corpus import add_speech, write_list
from support.tokenizer_zoo import install

WARNING = "has data that this model was trained on"


def evaluate(workspace, *arguments, config="tiny.yaml"):
    stdout, stderr = workspace.call("eval", config, *arguments)
    return json.loads(stdout), stderr


def test_a_limited_validation_takes_as_much_from_each_part_of_the_set(workspace):
    """The records of file i have 7**i tokens in the loss, so the total tells how many came from each."""
    for i in range(3):
        write_jsonl(workspace.path / f"v{i}.jsonl", [{"prompt": "a", "completion": "b" * 7**i}] * 30)
    common = ["data.val=v*.jsonl", "data.seq_length=50", "trainer.limit_val_batches=1"]
    assert workspace.train(*common).column("tokens", "val") == [2 * (1 + 7 + 49)]


def test_a_limited_validation_is_the_same_on_every_layout_and_for_every_seed(workspace):
    (workspace.path / "val.txt").write_text("a" * 1600 + sample_text(1601, seed=1))
    workspace.train(name="run")
    common = ["run.dir=run", "data.val=val.txt"]
    first, *others = (
        evaluate(workspace, *common, "trainer.limit_val_batches=2", *layout)[0]["loss"]
        for layout in ([], ["run.seed=5", "trainer.devices=3"], ["trainer.devices=2", "parallel.pipeline=2"])
    )
    assert others == pytest.approx([first] * 2, rel=1e-6)
    assert first == pytest.approx(evaluate(workspace, *common)[0]["loss"], rel=0.02)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_limited_validation_of_speech_takes_every_length(workspace, ranks):
    """Each of five lengths has eight utterances, and one batch holds five."""
    write_list(workspace.path / "corpus", "sized", [" ".join(["ab"] * words) for words in range(1, 6)] * 8)
    common = ["data.val=corpus/sized.lst", "trainer.limit_val_batches=1", f"trainer.devices={ranks}"]
    [record] = add_speech(workspace).train(*common).records("val")
    assert (record["tokens"], record["reference_words"]) == (5, 1 + 2 + 3 + 4 + 5)


@pytest.fixture(scope="module")
def runs(shared_workspace):
    """`tuned` starts from `base`; `other` has a tokenizer of its own."""
    install(shared_workspace, "gpt2")
    (shared_workspace.path / "val.txt").write_text(sample_text(300, seed=1))
    (shared_workspace.path / "tune.yaml").write_text(CONFIG.replace("model:\n", "model:\n  from: base\n"))
    val = "data.val=val.txt"
    return {
        "base": shared_workspace.train(val, name="base"),
        "other": shared_workspace.train(val, "data.tokenizer=tok", "trainer.max_steps=2", name="other"),
        "tuned": shared_workspace.train(val, "trainer.max_steps=3", config="tune.yaml", name="tuned"),
    }


@pytest.mark.parametrize(
    ("config", "arguments", "scored", "told"),
    [
        ("tune.yaml", ["run.dir=tuned"], "tuned", "step 3 of tuned\n"),
        ("tune.yaml", ["run.dir=tuned", "model.from=other"], "other", "step 2 of other, as model.from asks"),
        ("tune.yaml", ["run.dir=tuned", "model.from=base"], "base", "step 4 of base, as model.from asks"),
        (
            "tiny.yaml",
            ["run.dir=base", "model.from=tuned", "--best"],
            "tuned",
            "step 3 of tuned, as model.from",
        ),
        (
            "tiny.yaml",
            ["run.dir=tuned", "model.from=base"],
            "tuned",
            "step 3 of tuned, which started from base",
        ),
    ],
)
def test_eval_scores_the_weights_asked_for(shared_workspace, runs, config, arguments, scored, told):
    record, stderr = evaluate(shared_workspace, "data.val=val.txt", *arguments, config=config)
    assert [record["loss"]] == runs[scored].column("loss", "val")
    assert f"scoring {told}" in stderr
    assert "warning" not in stderr


def test_data_takes_the_tokenizer_of_the_model_asked_for(shared_workspace, runs):
    def shown(*overrides):
        stdout, stderr = shared_workspace.call("data", "tune.yaml", *overrides, "--json")
        return [json.loads(line)["ids"] for line in stdout.splitlines()], stderr

    ids, stderr = shown("run.dir=tuned", "model.from=other")
    assert ids == shown("model.from=other")[0]
    assert np.max(ids) > 255
    assert "the model is step 2 of other, not the run in tuned" in stderr
    assert "the model is step 3 of tuned, which started from base" in shown("run.dir=tuned")[1]


def test_eval_warns_of_text_that_was_trained_on(workspace):
    workspace.train("data.val_fraction=0.1", name="run")
    (workspace.path / "copy.txt").write_bytes((workspace.path / "input.txt").read_bytes())
    (workspace.path / "new.txt").write_text(sample_text(400, seed=1))
    for sound in (
        ["data.val_fraction=0.1"],
        ["data.val_fraction=0.05"],
        ["data={train: new.txt, val_fraction: 0.5}"],
    ):
        assert WARNING not in evaluate(workspace, "run.dir=run", *sound)[1]
    for model in ("run.dir=run", "model.from=run"):
        stderr = evaluate(workspace, model, "data.val_fraction=0.3", "trainer.devices=2")[1]
        assert stderr.count(WARNING) == 1
        assert "data.val_fraction is 0.3, but the run held out only 0.1 of input.txt" in stderr
    assert (
        "copy.txt was among its training files" in evaluate(workspace, "run.dir=run", "data.val=copy.txt")[1]
    )


def test_eval_warns_of_speech_that_was_trained_on(workspace):
    add_speech(workspace).train(name="run")
    assert WARNING not in evaluate(workspace, "run.dir=run")[1]
    assert WARNING in evaluate(workspace, "run.dir=run", "data={val: null, val_fraction: 0.2}")[1]


def test_a_limit_of_1_is_one_batch_and_of_1_0_is_all(workspace):
    (workspace.path / "val.txt").write_text(sample_text(16 * 20 + 1, seed=1))
    for limit, samples in [("1", 6), ("1.0", 20)]:
        run = workspace.train("data.val=val.txt", f"trainer.limit_val_batches={limit}")
        assert run.column("tokens", "val") == [16 * samples]


def test_training_warns_of_a_validation_file_that_it_trains_on(workspace):
    (workspace.path / "notes").mkdir()
    for seed, name in enumerate(["notes/a.txt", "notes/val.txt", "other.txt"]):
        (workspace.path / name).write_text(sample_text(1601, seed))
    assert (
        "notes/val.txt is also in data.train"
        in workspace.train("data={train: notes, val: notes/val.txt}").stderr
    )
    assert workspace.train("data={train: notes, val: other.txt}").stderr == ""


def test_a_resume_that_holds_out_more_warns_that_it_was_trained_on(workspace):
    workspace.train("data.val_fraction=0.1", name="run")
    more = ["data.val_fraction=0.3", "checkpoint.allow_changes=[data.val_fraction]", "trainer.max_steps=5"]
    assert "set val now has data that this run was trained on" in workspace.train(*more, name="run").stderr


def test_a_joined_folder_that_has_lost_its_last_note_is_named_by_eval_and_by_a_resume(workspace):
    (workspace.path / "notes").mkdir()
    for number in range(10):
        (workspace.path / f"notes/{number}.txt").write_text(sample_text(200, number))
    settings = ["data={train: notes, join_files: true, val_fraction: 0.1}", "run.dir=run"]
    workspace.train(*settings, name="run")
    assert WARNING not in evaluate(workspace, *settings)[1]
    (workspace.path / "notes/9.txt").unlink()
    assert "the run joined other files" in evaluate(workspace, *settings)[1]
    (workspace.path / "notes/5.txt").unlink()
    refusal = workspace.train(*settings, "trainer.max_steps=5", name="run", status=2).stderr
    assert re.search(r"was notes/5.txt \(.*\), now without that file", refusal)


def test_eval_scores_a_run_that_overrode_the_file_s_model(shared_workspace, runs):
    overrides = ["data.val=val.txt", "model.from=tuned", "trainer.max_steps=1"]
    run = shared_workspace.train(*overrides, config="tune.yaml", name="again")
    record, told = evaluate(shared_workspace, "data.val=val.txt", "run.dir=again", config="tune.yaml")
    assert "scoring step 1 of again" in told
    assert record["loss"] == pytest.approx(run.column("loss", "val")[-1], rel=1e-6)
