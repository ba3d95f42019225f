"""Small tokenizers with each family's pipeline, trained by the tokenizers library."""

# ruff: noqa: RUF001

import functools
import json
import random
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

FAMILIES = ["gpt2", "smollm2", "llama3", "qwen", "llama2", "llama2-metaspace"]

ODD_TEXTS = [
    "",
    " ",
    "Hello, world! It's 2024; we'll SEE'S they'RE 1234567 or 3.14159.",
    "Grüße, naïve café. Привет, мир! Γειά σου. שלום مرحبا بالعالم ١٢٣ नमस्ते दुनिया สวัสดี",
    "你好，世界。\n日本語のテキスト、カタカナ。\n한국어 \u1112\u1161\u11ab\u1100\u1173\u11af ½ Ⅻ ²",
    "e\u0301 a\u0323\u0307 q\u0307\u0323 \u212b \u0958 \ufb01 \u0344 \u0301x 'ſ",
    "😀👍🏽 👨\u200d👩\u200d👧 🇳🇿 ❤\ufe0f \U0010ffff \ufffd",
    "def f(x):\n\tif x >= 10:\r\n        return {'a': [1, 2]}  # ok\n\n\n    pass   \n",
    "  a  \n \n\n  b\t\t\x0b\x0c\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000\ufeff c  \u180e ",
    "\x00\x01\x7f control \u2581 \u2581\u2581x <0x0A> Ġ",
    "a<|endoftext|> b <|im_start|>c<|im_end|>\n<s> d</s>e<|eot_id|><|im_ <think>x</think>",
    "a" * 300 + " " * 300 + "=" * 300 + "7" * 300 + "\n" * 40,
]
FRAGMENTS = [
    *" ".join(ODD_TEXTS[2:-1]).split(" "),
    *[
        "the",
        "rank",
        "sums",
        "a",
        "gradient",
        "of",
        "each",
        "token",
        "before",
        "update",
        "user",
        "assistant",
        "system",
    ]
    * 6,
    *[" "] * 100,
    *["\n", "\n\n", "\r\n", "  ", ". ", ".\n"] * 5,
]


def mixed_text(pieces, seed):
    return "".join(random.Random(seed).choices(FRAGMENTS, k=pieces))


def words_pattern(digits):
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def learn(tokenizer, size, **options):
    corpus = [mixed_text(300, seed) for seed in range(20)]
    tokenizer.train_from_iterator(
        corpus, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    )


def starting_with(tokenizer, token):
    return processors.TemplateProcessing(
        f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))]
    )


def byte_level(family):
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    steps = [pre.ByteLevel(add_prefix_space=False, use_regex=family in ("gpt2", "smollm2"))]
    if family == "smollm2":
        steps.insert(0, pre.Digits(individual_digits=True))
    elif family != "gpt2":
        steps.insert(
            0, pre.Split(Regex(words_pattern(r"\p{N}" if family == "qwen" else r"\p{N}{1,3}")), "isolated")
        )
    tokenizer.pre_tokenizer = pre.Sequence(steps) if len(steps) > 1 else steps[0]
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel()
    chatml = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    if family == "smollm2":  # SmolLM2's vocabulary lacks some bytes.
        learn(tokenizer, 600, special_tokens=chatml)
        return tokenizer
    if family == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    learn(tokenizer, 600, initial_alphabet=pre.ByteLevel.alphabet())
    if family == "llama3":
        spec = json.loads(tokenizer.to_str())
        del spec["model"]["merges"][-40:]  # This leaves tokens that only ignore_merges reaches.
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id"]
        tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
        steps = [processors.ByteLevel(), starting_with(tokenizer, "<|begin_of_text|>")]
        tokenizer.post_processor = processors.Sequence(steps)
    else:
        tokenizer.add_special_tokens(chatml if family == "qwen" else chatml[:1])
    if family == "qwen":
        tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def byte_fallback(family):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if family == "llama2":  # It is trained word by word, as in SentencePiece.
        tokenizer.pre_tokenizer = pre.Metaspace()
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    learn(tokenizer, 700, special_tokens=specials, limit_alphabet=70)
    spec = json.loads(tokenizer.to_str())
    del spec["added_tokens"][3:]
    if family == "llama2":
        spec["pre_tokenizer"] = None
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    if family == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = starting_with(tokenizer, "<s>")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@functools.cache
def trained(family):
    return (byte_fallback if family.startswith("llama2") else byte_level)(family).to_str()


def install(workspace, family, name="tok", **settings):
    """Writes a tokenizer's folder, with `settings` in tokenizer_config.json. Returns the tokenizer."""
    folder = workspace.path / name
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(trained(family))
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Tokenizer.from_str(trained(family))


def end_token(tokenizer):
    ids = (tokenizer.token_to_id(name) for name in ["<|endoftext|>", "<|end_of_text|>", "</s>"])
    added = tokenizer.get_added_tokens_decoder()
    return next(token for token in ids if token in added)


def download_tokenizer(name):
    """Returns the folder of a published tokenizer, or skips the test if it cannot be downloaded."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "tokenizer_config.json")
        return Path(hf_hub_download(name, "tokenizer.json")).parent
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
