"""Look-alikes of more families' tokenizers, and tokens that only the files beside tokenizer.json list."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

from support.data_files import one_epoch, read_megatron, write_jsonl
from support.tokenizer_zoo import (
    ODD_TEXTS,
    download_tokenizer,
    install,
    learn,
    mixed_text,
    starting_with,
    trained,
    words_pattern,
)

MARKED = "[INST] a [/INST]b <|user|> \n c<|end|>\n <|end|> d</s>  e<start_of_turn>\n\n|||PHONE_NUMBER||| <b>"
TEXTS = [*ODD_TEXTS, MARKED, *(mixed_text(seed % 40, seed) for seed in range(150))]
LONG_TEXT = mixed_text(85_000, seed=1).replace("\0", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BY_CASE = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WITH_MARKS = words_pattern(r"\p{N}").replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s", r"[^\s\p{M}")
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def byte_level(*steps, normalizer=None, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    last = pre.ByteLevel(add_prefix_space=False, use_regex=not any(isinstance(s, pre.Split) for s in steps))
    tokenizer.pre_tokenizer = pre.Sequence([*steps, last])
    tokenizer.decoder = decoders.ByteLevel()
    learn(tokenizer, 600, initial_alphabet=pre.ByteLevel.alphabet())
    return tokenizer


def with_gemma_steps(tokenizer):
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["<bos>", "<start_of_turn>"])
    runs = [character * count for character in "\n▁\t" for count in range(2, 32)]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in [*runs, "\n", "<b>"]])
    tokenizer.post_processor = starting_with(tokenizer, "<bos>")
    return tokenizer


def gemma():
    """Its merges are learnt from unsplit text, so that many of them run across words."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    # Gemma has a token for the tab, and none for its byte.
    names = ["<unk>", *(name for name in BYTES if name != "<0x09>")]
    learn(tokenizer, 1200, special_tokens=names, limit_alphabet=120, initial_alphabet=["\t"])
    spec = json.loads(tokenizer.to_str())
    del spec["added_tokens"][1:]
    return with_gemma_steps(Tokenizer.from_str(json.dumps(spec)))


def mistral():
    """Mixtral has the same steps."""
    tokenizer = Tokenizer.from_str(trained("llama2-metaspace"))
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer


def mistral_tekken():
    tokenizer = byte_level(pre.Split(Regex(BY_CASE), "isolated"), ignore_merges=True)
    tokenizer.add_special_tokens(["<s>", "[INST]", "[/INST]"])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), starting_with(tokenizer, "<s>")])
    return tokenizer


def phi3():
    tokenizer = Tokenizer.from_str(trained("llama2"))
    names = ["</s>", "<|user|>", "<|end|>"]
    tokenizer.add_tokens([AddedToken(name, rstrip=True, normalized=False) for name in names])
    tokenizer.post_processor = processors.TemplateProcessing("$A")
    return tokenizer


def olmo():
    """OLMo 2 and 3, Phi-4 and Granite 4 keep the matches by removing what lies between them."""
    tokenizer = byte_level(pre.Split(Regex(words_pattern(r"\p{N}{1,3}")), "removed", invert=True))
    tokenizer.add_tokens(
        ["|||PHONE_NUMBER|||", AddedToken("<|end|>", lstrip=True, rstrip=True, special=True)]
    )
    return tokenizer


def gpt_neox():
    tokenizer = byte_level(normalizer=normalizers.NFC())
    tokenizer.add_tokens([" " * count for count in range(24, 1, -1)])
    return tokenizer


LOOK_ALIKES = {
    "gemma": gemma,
    "mistral": mistral,
    "mistral-tekken": mistral_tekken,
    "phi3": phi3,
    "olmo": olmo,
    "smollm3": lambda: byte_level(
        pre.Split(Regex(words_pattern(r"\p{N}{1,3}")), "isolated"), ignore_merges=True
    ),
    "granite": lambda: byte_level(pre.Digits(individual_digits=True), unk_token="<|endoftext|>"),
    "gpt_neox": gpt_neox,
    "qwen3.5": lambda: byte_level(pre.Split(Regex(WITH_MARKS), "isolated"), normalizer=normalizers.NFC()),
}


def save(workspace, library):
    library.add_special_tokens(["<last>"])
    (workspace.path / "tok").mkdir(exist_ok=True)
    library.save(str(workspace.path / "tok/tokenizer.json"))
    (workspace.path / "tok/tokenizer_config.json").write_text('{"eos_token": "<last>"}')


def documents(workspace, texts, long_text=None, tokenizer="tok"):
    """Returns the ids of each text, without the end token. A long text is cut into chunks as a file is."""
    write_jsonl(workspace.path / "texts.jsonl", [{"text": text} for text in texts])
    files = ["texts.jsonl"]
    if long_text:
        (workspace.path / "long.txt").write_bytes(long_text.encode())
        files.append("long.txt")
    workspace.call("tokenize", "--tokenizer", tokenizer, "--out", "ids", *files)
    return [ids[:-1] for ids in read_megatron(workspace.path / "ids")]


def assert_same_ids(workspace, library, texts, long_text=None, tokenizer="tok"):
    found = documents(workspace, texts, long_text, tokenizer)
    for text, ids in zip([*texts, long_text] if long_text else texts, found, strict=True):
        assert ids == library.encode(text).ids, repr(text[:200])


@pytest.mark.parametrize("family", LOOK_ALIKES)
def test_ids_and_decoding_equal_the_library_s(workspace, family):
    library = LOOK_ALIKES[family]()
    save(workspace, library)
    assert_same_ids(workspace, library, TEXTS, LONG_TEXT)
    write_jsonl(workspace.path / "texts.jsonl", [{"prompt": "", "completion": text} for text in TEXTS[:40]])
    shown = one_epoch(workspace, "data={train: texts.jsonl, tokenizer: tok, seq_length: 2000}")
    assert len(shown) > 30
    for sample in shown:
        assert sample["text"] == library.decode(sample["ids"], skip_special_tokens=False)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_every_behaviour_of_split(workspace, behavior, invert):
    """Every run of up to five letters is a token, and nothing merges, so the ids show the pieces."""
    words = [""]
    for _ in range(5):
        words = ["", *(word + letter for word in words for letter in "ab-")]
    library = Tokenizer(
        models.BPE({word: index for index, word in enumerate(words[1:])}, [], ignore_merges=True)
    )
    for pattern in ["-", Regex("-|b+"), Regex("-*")]:
        steps = [pre.Split(pattern, behavior, invert), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
        library.pre_tokenizer = pre.Sequence(steps)
        save(workspace, library)
        assert_same_ids(workspace, library, words[1:])


def test_a_merge_of_fallback_bytes_is_not_cut(workspace):
    names = [*BYTES, "a", "a<0xC3>", "<0xA9><0xC3>"]
    merges = [("a", "<0xC3>"), ("<0xA9>", "<0xC3>")]
    library = Tokenizer(
        models.BPE({name: index for index, name in enumerate(names)}, merges, byte_fallback=True)
    )
    save(workspace, library)
    assert_same_ids(workspace, library, ["aé", "ééaéü a"])


@pytest.mark.long
def test_a_tokenizer_of_gemma_s_size_and_a_text_without_a_break(workspace):
    draw = random.Random(0)
    letters = [*"▁abcdefgh", *map(chr, range(0x4E00, 0x4E28))]
    vocabulary = dict.fromkeys(["<unk>", *BYTES, *letters])
    short, merges = list(letters), []
    while len(vocabulary) < 262_144 - 6400:
        word = draw.choice(short) + draw.choice(short[: len(short) // 50 + 49])
        if word not in vocabulary:
            vocabulary[word] = None
            short += [word] * (len(word) < 12)
    for word in list(vocabulary)[257:]:
        parts = ((word[:at], word[at:]) for at in range(1, len(word)))
        merges += [(left, right) for left, right in parts if left in vocabulary and right in vocabulary]
    ids = {word: index for index, word in enumerate(vocabulary)}
    library = with_gemma_steps(Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True)))
    library.add_special_tokens([f"<unused{number}>" for number in range(6305)])
    save(workspace, library)
    assert library.get_vocab_size() == 262_144
    assert (workspace.path / "tok/tokenizer.json").stat().st_size > 30e6
    unbroken = "".join(draw.choices(short, k=200_000))
    assert_same_ids(workspace, library, [*TEXTS, "<unused63><unused6304><unused6305>"], unbroken)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM3-3B", "EleutherAI/pythia-70m", "ibm-granite/granite-3.3-2b-instruct"]
)
def test_published_tokenizers(workspace, name):
    folder = download_tokenizer(name)
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_same_ids(workspace, library, TEXTS, LONG_TEXT, folder)


def entry(content, **options):
    return {"content": content, "normalized": False, "special": False} | options


LISTINGS = {
    "added_tokens_decoder": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "1000": entry("<b>", rstrip=True),
                "601": entry("<a>"),
                "600": entry("<|endoftext|>", special=True, lstrip=True),
            }
        },
        "added_tokens.json": {"<c>": 603},
        "special_tokens_map.json": {"pad_token": "<d>"},
    },
    "names": {
        "tokenizer_config.json": {
            "additional_special_tokens": ["<a>", "the"],
            "image_token": "<b>",
            "pad_token": {"__type": "AddedToken"} | entry("<c>", lstrip=True, special=True),
            "eos_token": "<d>",
            "add_bos_token": True,
        }
    },
    "older files": {
        "tokenizer_config.json": {"eos_token": "<b>"},
        "added_tokens.json": {"<a>": 602, "<b>": 601},
        "special_tokens_map.json": {"eos_token": entry("<c>"), "additional_special_tokens": ["<d>"]},
    },
}


@pytest.mark.parametrize("listing", LISTINGS)
def test_tokens_that_only_the_other_files_list_count_as_in_transformers(workspace, listing):
    from transformers import PreTrainedTokenizerFast

    install(workspace, "gpt2", eos_token="<|endoftext|>")
    texts = ["x <a> y <b> z <c> <d> <|endoftext|> other."]
    write_jsonl(workspace.path / "records.jsonl", [{"prompt": "x", "completion": texts[0]}])
    overrides = "data={train: records.jsonl, tokenizer: tok, seq_length: 64}"
    one_epoch(workspace, overrides)  # The cache must not give these ids again.
    for name, contents in LISTINGS[listing].items():
        base = {"eos_token": "<|endoftext|>"} if name == "tokenizer_config.json" else {}
        (workspace.path / "tok" / name).write_text(json.dumps(base | contents))
    oracle = PreTrainedTokenizerFast.from_pretrained(workspace.path / "tok")
    assert len(oracle) > 602
    expected = [*oracle("x").input_ids, *oracle(texts[0]).input_ids, oracle.eos_token_id]
    assert one_epoch(workspace, overrides)[0]["ids"] == expected
    run = workspace.train(overrides, "data.cache_dir=cache", "trainer.max_steps=1")
    assert len(run.state()["token_embedding.weight"]) == len(oracle)
    workspace.call("export", run.folder, "out")
    assert Tokenizer.from_file(str(workspace.path / "out/tokenizer.json")).get_vocab() == oracle.get_vocab()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("tokenizer_config.json", {"added_tokens_decoder": []}, "must map ids to tokens"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"x": entry("a")}}, '"x", which is no id'),
        ("tokenizer_config.json", {"added_tokens_decoder": {"7": {}}}, '"content" must be a string'),
        ("special_tokens_map.json", {"pad_token": 5}, '"pad_token" must be a string'),
        ("added_tokens.json", {"<a>": "7"}, 'the id of "<a>" is not a whole number'),
    ],
)
def test_a_damaged_list_of_tokens_is_refused(workspace, name, contents, cause):
    install(workspace, "gpt2")
    (workspace.path / "tok" / name).write_text(json.dumps(contents))
    error = workspace.command_error("tokenize", "--tokenizer=tok", "--out=ids", "input.txt", writes_no="ids*")
    assert error.startswith(f"error: tok/{name}: ")
    assert cause in error
