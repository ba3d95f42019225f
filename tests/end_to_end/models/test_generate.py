"""`trainer generate`: sampling, stopping, chats and bad usage."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.harness import edit_json

ON_CPU = ("--device", "cpu")


@pytest.fixture(scope="module")
def trained(shared_workspace):
    """A run that has learnt the words of its text, and its export."""
    run = shared_workspace.train(
        "model.arch=llama",
        "trainer.max_steps=150",
        "data.seq_length=48",
        "data.val_fraction=0.1",
        "model.sample_prompt=the rank",
        "model.sample_tokens=30",
    )
    shared_workspace.call("export", run.folder, "exported")
    return run


@pytest.fixture
def generate(workspace, trained):
    def call(*options, source=trained.folder, prompt="the rank", status=0):
        stdout, stderr = workspace.call(
            "generate", source, "--prompt", prompt, *ON_CPU, *options, status=status
        )
        return stderr if status else stdout

    return call


@pytest.fixture
def exported(workspace, trained):
    return shutil.copytree(trained.folder.parent / "exported", workspace.path / "model")


def test_the_text_goes_to_standard_output_and_the_step_does_not(workspace, trained):
    stdout, stderr = workspace.call(
        "generate", trained.folder, "--prompt", "a gradi", "--max-tokens", 4, "--temperature", 0, *ON_CPU
    )
    assert stdout == "a gradient \n"
    assert "step 150" in stderr


def test_a_finished_run_prints_a_sample(trained, generate):
    assert generate("--max-tokens", 30) in trained.stdout


def test_a_text_goes_on_past_the_models_positions(workspace, generate):
    words = generate("--temperature", 0.3).split()
    assert len(words) > 25
    known = set((workspace.path / "input.txt").read_text().split())
    assert sum(word in known for word in words) > 0.9 * len(words)


def test_the_seed_decides_the_text_unless_one_token_is_left(generate):
    assert generate("--seed", 1) == generate("--seed", 1) != generate("--seed", 2)
    greedy = generate("--temperature", 0)
    assert generate("--top-k", 1) == generate("--top-p", 0.01) == greedy != generate()


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        (["--temperature", 1], [8, 4, 2, 2]),
        (["--temperature", 0.5], [64, 16, 4, 4]),
        (["--temperature", 1, "--top-k", 2], [8, 4, 0, 0]),
        (["--temperature", 1, "--top-k", 0, "--top-p", 0.8], [8, 4, 2, 0]),
        (["--temperature", 1, "--top-k", 3, "--top-p", 0.8], [8, 4, 0, 0]),
    ],
    ids=str,
)
def test_tokens_are_drawn_with_their_probabilities(generate, exported, options, weights):
    """The weights make every hidden state the same, and give a, b, c and d the odds 8 : 4 : 2 : 2."""
    tensors = {
        name: np.zeros_like(tensor) for name, tensor in load_file(exported / "model.safetensors").items()
    }
    tensors["model.embed_tokens.weight"][:] = tensors["model.norm.weight"][:] = 1
    tensors["lm_head.weight"][list(b"abcd"), 0] = 40 + np.log([8, 4, 2, 2])
    save_file(tensors, exported / "model.safetensors")
    draws = 2000
    text = generate("--max-tokens", draws, *options, source=exported, prompt="?")
    for letter, share in zip("abcd", np.array(weights) / sum(weights), strict=True):
        assert abs(text.count(letter) - draws * share) <= 4 * np.sqrt(draws * share * (1 - share))


def test_a_stop_token_of_the_generation_config_ends_the_text(generate, exported):
    (exported / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, ord(" ")]}))
    assert generate("--temperature", 0, source=exported, prompt="a gradi") == "a gradient\n"


def test_a_chat_prints_the_answer_to_the_templates_prompt(generate, exported):
    edit_json(exported / "config.json", max_position_embeddings=200)
    greedy = ("--temperature", 0, "--max-tokens", 20)
    turns = "<|im_start|>system\nbe<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    answer = generate(
        *greedy, "--chat", "--system", "be", "--chat-format", "chatml", source=exported, prompt="hi"
    )
    assert turns + answer == generate(*greedy, source=exported, prompt=turns)


def test_best_takes_the_best_checkpoint(workspace):
    (workspace.path / "other.txt").write_text("X" * 300)
    run = workspace.train(
        "data.val=other.txt",
        "trainer.max_steps=12",
        "trainer.val_check_interval=1",
        "checkpoint.every_n_steps=1",
        "checkpoint.keep_last=12",
    )
    best = min(run.records("val"), key=lambda record: record["loss"])["step"]
    assert best != 12
    assert f"step {best} " in workspace.call("generate", run.folder, "--best", "--prompt", "a", *ON_CPU)[1]


def test_bad_usage_is_refused(generate, exported):
    assert "no tokens" in generate(prompt="", status=2)
    assert "only 48 positions" in generate(prompt="a" * 49, status=2)
    assert "--top-p must be" in generate("--top-p", 2, status=2)
    assert "need --chat" in generate("--system", "be", status=2)
    assert "template" in generate("--chat", status=2)
    assert "--logits is" in generate("--logits", "absent/logits", status=2)
    (exported / "tokenizer.json").unlink()
    assert "--tokenizer" in generate(source=exported, status=2)
