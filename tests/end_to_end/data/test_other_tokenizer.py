"""A tokenizer that is not the one a model was trained with is refused, or else named in a warning."""

import json
import shutil

import pytest

from support.tokenizer_zoo import install

ALLOWED = "checkpoint.allow_changes=[data.tokenizer]"


@pytest.fixture(scope="module")
def models(shared_workspace):
    """`base` is trained with `tok`, `plain` on bytes, and `bare` on token files."""
    install(shared_workspace, "gpt2")
    install(shared_workspace, "smollm2", name="other")
    shared_workspace.train("data.tokenizer=tok", "model.vocab_size=640", name="base")
    shared_workspace.train(name="plain")
    source = shared_workspace.write_tokens("ids.bin", range(100))
    shared_workspace.train(f"data.train={source}", "model.vocab_size=2000", name="bare")
    return shared_workspace


def edited(workspace, name, edit):
    spec = json.loads((workspace.path / "tok/tokenizer.json").read_text())
    edit(spec)
    (workspace.path / name).write_text(json.dumps(spec, indent=1))
    return name


@pytest.mark.parametrize("tokenizer", ["other", "bytes"])
def test_other_ids_are_refused_unless_allowed(models, tokenizer):
    message = f"data.tokenizer {tokenizer} is not the tokenizer that base was trained with"
    named = f"data.tokenizer={tokenizer}"
    assert message in models.refusal("model.from=base", named)
    assert (
        message in models.call("eval", "tiny.yaml", "run.dir=base", "data.val=input.txt", named, status=2)[1]
    )
    assert models.train("model.from=base", named, ALLOWED, "trainer.devices=2").stderr.count(message) == 1


def test_a_tokenizer_that_differs_only_in_part_gets_a_warning(models):
    def add_token(spec):
        last = spec["added_tokens"][-1]
        spec["added_tokens"].append(last | {"id": last["id"] + 1, "content": "<new>"})

    for edit, reason in [
        (add_token, "it has 1 more ids"),
        (
            lambda spec: spec["added_tokens"][-1].update(content="<end>"),
            '"<|endoftext|>" to the model, but "<end>"',
        ),
        (lambda spec: spec["model"]["merges"].pop(0), "cuts text into them in another way"),
    ]:
        assert (
            reason
            in models.train("model.from=base", f"data.tokenizer={edited(models, 'a.json', edit)}").stderr
        )


def test_the_same_tokenizer_in_another_spelling_passes(models):
    models.call("export", "plain", "exported")
    for overrides in (
        ["model.from=base", f"data.tokenizer={edited(models, 'b.json', lambda spec: None)}"],
        ["model.from=exported", "data.tokenizer=bytes"],
        ["model.from=plain", "data.tokenizer=exported"],
    ):
        assert "warning" not in models.train(*overrides).stderr


def test_a_model_without_a_tokenizer_is_compared_by_size(models):
    assert (
        "it has 256 ids, and the model 2,000"
        in models.train("model.from=bare", "data.tokenizer=bytes").stderr
    )


def test_permission_to_change_the_data_does_not_cover_the_tokenizer(models):
    shutil.copytree(models.path / "tok", models.path / "mine")
    common = ["data.tokenizer=mine", "model.vocab_size=640"]
    models.train(*common, name="run")
    install(models, "smollm2", name="mine")
    common.append("trainer.max_steps=5")
    refused = models.train(*common, "checkpoint.allow_changes=[data.train]", name="run", status=2)
    assert "data.tokenizer mine is not the tokenizer that run/checkpoints/step-00000004" in refused.stderr
    models.train(*common, "checkpoint.allow_changes=[data.train, data.tokenizer]", name="run")


def test_generate_warns_of_another_tokenizer(models):
    def stderr(*options):
        return models.call("generate", "base", "--prompt=the", "--max-tokens=2", "--device=cpu", *options)[1]

    assert "warning: other is not the tokenizer that base was trained with" in stderr("--tokenizer=other")
    assert "warning" not in stderr("--tokenizer=tok") + stderr()


def test_export_warns_of_a_tokenizer_that_is_not_the_model_s(models):
    assert models.call("export", "base", "out")[1] == ""
    assert (
        "bare has no tokenizer, so out/tokenizer.json stays"
        in models.call("export", "bare", "out", "--force")[1]
    )
    models.call("export", "plain", "swapped")
    shutil.copy(models.path / "tok/tokenizer.json", models.path / "swapped")
    assert "ids, and the model 256" in models.call("export", "swapped", "again")[1]
