"""The published GPT-2, SmolLM2 and Pythia, through the recipe of docs/finetuning.md. All need downloads."""

import json

import pytest
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from support import gpt2_oracle
from support import model_oracle as oracle
from support.harness import ROOT

pytestmark = pytest.mark.long

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 64
ON_CPU = ("--device", "cpu")


def download(name):
    try:
        return snapshot_download(name, allow_patterns=["*.safetensors", "*.json", "*.jinja"])
    except Exception as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


def continuation(model, ids, count):
    return model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :].tolist()


def test_a_published_model_downloads_into_a_cache_that_transformers_reads(workspace):
    expected = oracle.load(download(SMOL)).state_dict()
    cache = workspace.path / "hub"
    online = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0"}
    workspace.call("export", SMOL, "out", env=online, timeout=3000)
    folder = snapshot_download(SMOL, cache_dir=cache, local_files_only=True)
    assert all(
        torch.equal(tensor, expected[name]) for name, tensor in oracle.load(folder).state_dict().items()
    )
    assert AutoTokenizer.from_pretrained(SMOL, cache_dir=cache, local_files_only=True).chat_template


@pytest.mark.parametrize("name", [GPT2, SMOL, "EleutherAI/pythia-160m"])
def test_a_published_model_scores_fine_tunes_and_goes_back(workspace, name):
    folder = download(name)
    model, tokenizer = oracle.load(folder), AutoTokenizer.from_pretrained(folder)
    text = (ROOT / "docs/architecture.md").read_text()
    (workspace.path / "input.txt").write_text(text)
    # For SmolLM2, AutoTokenizer builds GPT-2's steps and leaves out the published one that splits digits.
    all_ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    ids = all_ids[: 2 * LENGTH + 1]

    prompt = "The capital of France is"
    stdout, logits = oracle.generate(workspace, name, prompt, *ON_CPU, count=12)
    prompt_ids = tokenizer(prompt).input_ids
    expected = continuation(model, prompt_ids, 12)
    assert stdout == prompt + tokenizer.decode(expected, skip_special_tokens=True) + "\n"
    oracle.assert_logits_match(logits, model, prompt_ids + expected[:-1], 1e-3)

    run = workspace.train(
        f"model.from={name}",
        f"data={{seq_length: {LENGTH}, shuffle: false, cache_dir: cache}}",
        "trainer={device: cpu, max_epochs: null, max_steps: 3, global_batch_size: 2, limit_val_batches: 1}",
        config=ROOT / "configs/finetune-text.yaml",
    )
    before = gpt2_oracle.loss_of(model, ids, LENGTH).item()
    assert run.column("loss")[0] == pytest.approx(before, abs=1e-3)

    workspace.call("export", run.folder, "tuned")
    tuned = oracle.load(workspace.path / "tuned")
    assert AutoTokenizer.from_pretrained(workspace.path / "tuned")(text).input_ids == all_ids
    after = gpt2_oracle.loss_of(tuned, ids, LENGTH).item()
    assert after < before - 0.05
    oracle.assert_logits_match(
        oracle.generate(workspace, run.folder, prompt, *ON_CPU)[1], tuned, prompt_ids, 1e-3
    )
    print(f"{name}: loss {run.column('loss')[0]:.6f}, in transformers {before:.6f}, tuned there {after:.6f}")


def test_smollm2_learns_an_answer_and_gives_it_here_and_in_transformers(workspace):
    download(SMOL)
    question, answer = "What is the trainer's motto?", "Never lose a run."
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    (workspace.path / "chats.jsonl").write_text((json.dumps({"messages": turns}) + "\n") * 40)
    run = workspace.train(
        "data={seq_length: 64, cache_dir: cache}",
        "trainer={device: cpu, max_steps: 8, global_batch_size: 1, limit_val_batches: 1}",
        config=ROOT / "configs/finetune-chat.yaml",
    )
    assert oracle.generate(workspace, run.folder, question, "--chat", *ON_CPU, count=20)[0] == answer + "\n"
    workspace.call("export", run.folder, "tuned", "--dtype", "bf16")
    tokenizer = AutoTokenizer.from_pretrained(workspace.path / "tuned")
    ids = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True)["input_ids"]
    assert (
        tokenizer.decode(continuation(oracle.load(workspace.path / "tuned"), ids, 20))
        == answer + "<|im_end|>"
    )
