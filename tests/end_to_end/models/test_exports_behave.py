"""In transformers an export tokenizes as it was trained, renders the same template, and stops."""

import json

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, GenerationConfig

from support import model_oracle as oracle
from support.data_files import one_epoch, write_jsonl
from support.harness import ROOT, edit_json
from support.tokenizer_zoo import ODD_TEXTS, install

FROM_BASE = "model={num_layers: null, hidden_size: null, num_attention_heads: null, from: base}"
MARKERS = 'model.add_tokens=["<|im_start|>", "<|im_end|>"]'
ANSWERS = {"who sums": "the rank.", "and then": "an update."}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def make_base(workspace, family, architecture="llama3", **settings):
    """Writes a random model whose only stop token is its tokenizer's end of a text."""
    library = install(workspace, family, name="base", eos_token="<|endoftext|>", **settings)
    end = library.token_to_id("<|endoftext|>")
    model = oracle.random_model(architecture, vocab_size=library.get_vocab_size(), eos_token_id=end)
    model.save_pretrained(workspace.path / "base")
    return library


def answer_in_transformers(folder, question):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        turns(question, "")[:1], add_generation_prompt=True, return_tensors="pt"
    )
    ids = oracle.load(folder).generate(**inputs, max_new_tokens=30, do_sample=False)
    return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :])


@pytest.mark.parametrize(
    ("family", "architecture", "template", "overrides"),
    [
        ("qwen", "qwen2", None, ["data.chat_format=chatml"]),
        ("smollm2", "llama3", CHATML, []),
        ("gpt2", "gpt2", None, ["data.chat_format=chatml", MARKERS]),
        ("gpt2", "llama3", CHATML, [MARKERS]),
    ],
    ids=["its markers", "its markers and template", "added markers", "added markers, its template"],
)
def test_a_base_model_taught_to_chat_answers_and_stops(workspace, family, architecture, template, overrides):
    library = make_base(workspace, family, architecture, chat_template=template)
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": turns(*pair)} for pair in ANSWERS.items()])
    data = ["data.train=chats.jsonl", "data.seq_length=40", "data.cache_dir=cache"]
    run = workspace.train(FROM_BASE, *data, *overrides, "trainer={max_steps: 80, global_batch_size: 2}")
    assert workspace.call("export", run.folder, "out")[1] == ""
    for question, answer in ANSWERS.items():
        assert answer_in_transformers(workspace.path / "out", question) == answer + "<|im_end|>"
    tokenizer = AutoTokenizer.from_pretrained(workspace.path / "out")
    stops = [library.token_to_id("<|endoftext|>"), tokenizer.convert_tokens_to_ids("<|im_end|>")]
    assert json.loads((workspace.path / "out/config.json").read_text())["eos_token_id"] == stops
    assert MARKERS not in overrides or "<|im_end|>" in tokenizer.all_special_tokens


@pytest.mark.parametrize(
    ("family", "architecture", "settings"),
    [
        ("smollm2", "llama", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        ("llama2", "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_eos_token": True}),
        ("llama3", "gpt2", {"split_special_tokens": True, "auto_map": {"AutoTokenizer": ["own.Own", None]}}),
        ("qwen", "qwen2", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("llama3", "qwen2", {}),
        ("llama2-metaspace", "qwen3", {}),
    ],
)
def test_an_export_tokenizes_as_it_was_trained(workspace, family, architecture, settings):
    install(workspace, family, chat_template=CHATML, **settings)
    chats = [turns(text, " A\n\n1") for text in ODD_TEXTS[2:9]]
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": chat} for chat in chats])
    write_jsonl(
        workspace.path / "texts.jsonl", [{"prompt": "", "completion": text} for text in ODD_TEXTS[2:9]]
    )
    common = [f"model.arch={architecture}", MARKERS, "data.tokenizer=tok", "data.seq_length=256"]
    run = workspace.train(*common, "data.train=chats.jsonl", "data.cache_dir=cache", "trainer.max_steps=1")
    workspace.call("export", run.folder, "out")
    tokenizer = AutoTokenizer.from_pretrained(workspace.path / "out")
    assert len(tokenizer) == len(run.state()["token_embedding.weight"])
    assert [sample["ids"] for sample in one_epoch(workspace, *common, "data.train=chats.jsonl")] == [
        tokenizer.apply_chat_template(chat, return_dict=False) for chat in chats
    ]
    assert [sample["ids"] for sample in one_epoch(workspace, *common, "data.train=texts.jsonl")] == [
        [*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in ODD_TEXTS[2:9]
    ]
    needs_flag = architecture == "qwen2" and family != "qwen"
    assert ("trust_remote_code" in (workspace.path / "out/tokenizer_config.json").read_text()) == needs_flag


def test_the_end_token_of_another_tokenizer_stops_the_export(workspace):
    library = make_base(workspace, "qwen")
    edit_json(workspace.path / "base/generation_config.json", top_k=7, do_sample=True)
    install(workspace, "qwen", eos_token="<|im_end|>")
    other = install(workspace, "llama2", name="other")

    def exported(name, *overrides):
        run = workspace.train(FROM_BASE, f"data.tokenizer={name}", "data.cache_dir=cache", *overrides)
        workspace.call("export", run.folder, f"out-{name}")
        generation = GenerationConfig.from_pretrained(workspace.path / f"out-{name}")
        assert generation.top_k == 7
        return generation.eos_token_id

    assert exported("tok") == [library.token_to_id("<|endoftext|>"), library.token_to_id("<|im_end|>")]
    # The model's former stop token is an ordinary one in this vocabulary.
    allowed = ["checkpoint.allow_changes=[data.tokenizer]", f"model.vocab_size={other.get_vocab_size()}"]
    assert exported("other", *allowed) == other.token_to_id("</s>")


def test_generate_does_not_double_a_start_token_that_the_prompt_spells(workspace):
    library = install(workspace, "llama3")
    run = workspace.train("data.tokenizer=tok", "data.cache_dir=cache", "trainer.max_steps=1")
    plain, spelt = (
        oracle.generate(workspace, run.folder, start + "the rank", "--device=cpu")[1].clone()
        for start in ("", "<|begin_of_text|>")
    )
    assert len(plain) == len(library.encode("the rank"))
    assert spelt.equal(plain)


def test_a_template_gets_an_end_token_that_no_file_names(workspace):
    library = install(
        workspace, "qwen", chat_template=CHATML + "{{ '' if add_generation_prompt else eos_token }}"
    )
    chat = turns("Who?", "Me.")
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": chat}])
    data = "data={train: chats.jsonl, seq_length: 80, tokenizer: tok, cache_dir: cache}"
    workspace.call("export", workspace.train(data).folder, "out")
    expected = AutoTokenizer.from_pretrained(workspace.path / "out").apply_chat_template(
        chat, return_dict=False
    )
    assert expected[-1] == library.token_to_id("<|endoftext|>")
    assert one_epoch(workspace, data)[0]["ids"] == expected


def test_a_model_of_bytes_keeps_its_template_and_is_told_that_it_cannot_stop(workspace):
    chat = turns("Who?", "Me.")
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": chat}])
    data = "data={train: chats.jsonl, seq_length: 80, chat_format: chatml, cache_dir: cache}"
    _, stderr = workspace.call("export", workspace.train(data).folder, "out")
    assert "train with the template's markers in model.add_tokens" in stderr
    tokenizer = AutoTokenizer.from_pretrained(workspace.path / "out")
    assert tokenizer.apply_chat_template(chat, return_dict=False) == one_epoch(workspace, data)[0]["ids"]


@pytest.mark.long
def test_a_published_base_model_taught_to_chat_answers_and_stops(workspace):
    name = "distilbert/distilgpt2"
    try:
        folder = snapshot_download(name, allow_patterns=["*.safetensors", "*.json"])
    except Exception as error:
        pytest.skip(f"{name} could not be downloaded: {error}")
    question, answer = "What is the trainer's motto?", "Never lose a run."
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": turns(question, answer)}] * 40)
    run = workspace.train(
        f"model.from={folder}",
        MARKERS,
        "data={seq_length: 32, cache_dir: cache, chat_format: chatml}",
        "trainer={device: cpu, max_steps: 40, global_batch_size: 1, limit_val_batches: 1}",
        "optim={lr: 4e-4, sched: null}",
        config=ROOT / "configs/finetune-chat.yaml",
    )
    workspace.call("export", run.folder, "out")
    assert answer_in_transformers(workspace.path / "out", question) == answer + "<|im_end|>"
