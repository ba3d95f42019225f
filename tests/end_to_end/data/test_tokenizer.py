"""`trainer tokenize` against the tokenizers library, and on bad input."""

import ctypes
import gzip
import json
import os
import sys
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from support.data_files import one_epoch, read_megatron, write_jsonl
from support.harness import ROOT, TRAINER
from support.tokenizer_zoo import (
    FAMILIES,
    ODD_TEXTS,
    download_tokenizer,
    end_token,
    install,
    mixed_text,
    trained,
)

TEXTS = ODD_TEXTS + [mixed_text(seed % 40, seed) for seed in range(100, 500)]


def tokenize(workspace, *arguments, tokenizer="tok"):
    workspace.call("tokenize", "--tokenizer", tokenizer, "--out", "out/tokens", *arguments)
    assert sorted(os.listdir(workspace.path / "out")) == ["tokens.bin", "tokens.idx"]
    return read_megatron(workspace.path / "out/tokens")


def tokenize_error(workspace, *arguments, tokenizer="tok"):
    command = ("tokenize", "--tokenizer", tokenizer, "--out", "out/tokens")
    return workspace.command_error(*command, *arguments, writes_no="out/*")


def assert_same_ids(workspace, library, texts, end, tokenizer="tok"):
    write_jsonl(workspace.path / "texts.jsonl", [{"text": text} for text in texts])
    for text, ids in zip(texts, tokenize(workspace, "texts.jsonl", tokenizer=tokenizer), strict=True):
        assert ids == [*library.encode(text).ids, end], repr(text[:200])


def zstd_compress(data):
    library = ctypes.CDLL(str(Path(sys.prefix, "lib/libzstd.so.1")))
    out = ctypes.create_string_buffer(len(data) + 1000)
    size = library.ZSTD_compress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)), 3)
    return out.raw[:size]


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_equal_the_library_s_on_mixed_scripts_emoji_code_and_white_space(workspace, family):
    library = install(workspace, family)
    assert_same_ids(workspace, library, TEXTS, end_token(library))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_text_is_one_document_however_threads_cut_it(workspace, family):
    library = install(workspace, family)
    text = mixed_text(170_000, seed=1)
    assert len(text.encode()) > 2 * 256 * 1024
    (workspace.path / "long.txt").write_bytes(text.encode("utf-8-sig"))
    assert tokenize(workspace, "long.txt", "--format=text", "--threads", 3) == [
        [*library.encode(text).ids, end_token(library)]
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_decoding_equals_the_library_s(workspace, family):
    library = install(workspace, family)
    write_jsonl(workspace.path / "texts.jsonl", [{"prompt": "", "completion": text} for text in TEXTS[2:60]])
    shown = one_epoch(workspace, "data={train: texts.jsonl, tokenizer: tok, seq_length: 2000}")
    assert len(shown) > 50
    for sample in shown:
        assert sample["text"] == library.decode(sample["ids"], skip_special_tokens=False)


@pytest.mark.parametrize("family", ["qwen", "llama2", "llama2-metaspace"])
def test_added_tokens_keep_their_options(workspace, family):
    library = install(workspace, family)
    library.add_tokens(
        [
            AddedToken("[L]", lstrip=True, normalized=False),
            AddedToken("[R]", rstrip=True, normalized=False),
            AddedToken("[R]+", normalized=False),
            AddedToken("wrd", single_word=True, normalized=False),
            AddedToken("nu\u0308", normalized=True),
        ]
    )
    library.save(str(workspace.path / "tok/tokenizer.json"))
    texts = ["a \u3000[L] b [R]\n c[R]+ [R] [L]", "wrd awrd wrd_ éwrd (wrd) wrd", "nü nu\u0308 anü[L]nü"]
    assert_same_ids(workspace, library, texts, end_token(library))


@pytest.mark.parametrize(
    "steps",
    [
        [pre.ByteLevel(add_prefix_space=True)],
        [pre.Digits(individual_digits=False), pre.ByteLevel(add_prefix_space=True, use_regex=False)],
        [pre.Split(".", "isolated"), pre.ByteLevel(add_prefix_space=False)],
        [pre.Metaspace()],
        [pre.Metaspace(prepend_scheme="never")],
    ],
)
def test_other_settings_of_the_same_steps(workspace, steps):
    library = install(workspace, "llama2-metaspace" if isinstance(steps[0], pre.Metaspace) else "gpt2")
    library.pre_tokenizer = pre.Sequence(steps)
    library.save(str(workspace.path / "tok/tokenizer.json"))
    assert_same_ids(workspace, library, TEXTS[:100], end_token(library))


PUBLISHED = [("openai-community/gpt2", 50256), ("HuggingFaceTB/SmolLM2-135M-Instruct", 2)]


@pytest.mark.long
@pytest.mark.parametrize(("name", "end"), PUBLISHED)
def test_published_tokenizers(workspace, name, end):
    folder = download_tokenizer(name)
    assert_same_ids(workspace, Tokenizer.from_file(str(folder / "tokenizer.json")), TEXTS, end, folder)


@pytest.mark.long
@pytest.mark.parametrize(("name", "end"), PUBLISHED)
def test_published_tokenizers_on_tiny_shakespeare(workspace, shakespeare, name, end):
    folder = download_tokenizer(name)
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(shakespeare.read_text()).ids
    assert tokenize(workspace, shakespeare, tokenizer=folder) == [[*ids, end]]


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_shakespeare(workspace, shakespeare, family):
    library = install(workspace, family)
    ids = library.encode(shakespeare.read_text()).ids
    assert tokenize(workspace, shakespeare) == [[*ids, end_token(library)]]


def test_ids_past_16_bits_and_the_end_token_that_the_config_names(workspace):
    install(workspace, "gpt2", eos_token={"content": "<last>"})
    spec = json.loads(trained("gpt2"))
    vocabulary = spec["model"]["vocab"]
    vocabulary |= {f"<{number}>": number for number in range(len(vocabulary), 70000)}
    spec["added_tokens"][0] |= {"content": "<last>", "id": 70000}
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    (workspace.path / "tok/tokenizer.json").write_text(json.dumps(spec))
    assert_same_ids(workspace, Tokenizer.from_str(json.dumps(spec)), TEXTS[:20], 70000)


def test_marks_line_ends_blank_lines_and_empty_text_are_accepted(workspace):
    lines = (
        '\ufeff{"text": "a\u2028b\x85"}\r\n\r\n  \n{"id": [1, {}], "text": ""}\n{"text": "\\ud83d\\ude00\\n"}'
    )
    (workspace.path / "odd.jsonl").write_bytes(lines.encode())
    expected = [list(text.encode()) for text in ["a\u2028b\x85", "", "😀\n"]]
    assert tokenize(workspace, "odd.jsonl", tokenizer="bytes") == expected


BAD_LINES = [
    (b'{"text": "a"}{"text": "b"}', "not valid JSON at byte 14"),
    (b'{"text": "cut', "missing closing quote"),
    (b'{"text": "\xff"}', "ill-formed UTF-8"),
    (b'{"text": "\\ud83d"}', "surrogate"),
    (b'{"text": "a"}\0', "a zero byte"),
    (b'{"text": 5}', '"text" must be a string'),
    (b'{"content": "a"}', 'this has "content"'),
    (b'["a"]', "must be one JSON object"),
    (b"[" * 100_000, "nested more than 64 deep"),
    (b'{"prompt": "a", "completion": "b"}', "cannot share a file"),
]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES, ids=[cause for _, cause in BAD_LINES])
def test_a_bad_record_gives_file_line_and_cause(workspace, line, cause):
    (workspace.path / "bad.jsonl").write_bytes(b'{"text": "fine"}\n\n' * 20_000 + line + b'\n{"text": "a"}\n')
    error = tokenize_error(workspace, "bad.jsonl", tokenizer="bytes")
    assert "bad.jsonl:40001: " in error
    assert cause in error


def test_skipping_is_opt_in_and_counted(workspace):
    good = b'{"text": "fine"}\n'
    (workspace.path / "bad.jsonl").write_bytes(good + b"".join(line + b"\n" + good for line, _ in BAD_LINES))
    assert tokenize(workspace, "bad.jsonl", "--skip-bad-records", tokenizer="bytes") == [list(b"fine")] * 11
    overrides = ["data.train=bad.jsonl", "data.cache_dir=cache"]
    assert "bad.jsonl:2: " in workspace.refusal(*overrides)
    assert not list(workspace.path.glob("cache/*"))
    for _ in ("built", "cached"):
        assert "10 bad records skipped" in workspace.train(*overrides, "data.skip_bad_records=true").stdout


def test_a_line_past_the_limit_is_refused_or_skipped(workspace):
    with (workspace.path / "wide.jsonl").open("wb") as file:
        file.write(b'{"text": "a"}\n{"text": "')
        file.seek(65 * 2**20)
        file.write(b'"}\n{"text": "b"}\n!')
    assert "wide.jsonl:2: the line is over 64.0 MiB long" in tokenize_error(
        workspace, "wide.jsonl", tokenizer="bytes"
    )
    _, stderr = workspace.call(
        "tokenize", "--tokenizer=bytes", "--out=kept", "--skip-bad-records", "wide.jsonl"
    )
    assert "wide.jsonl:4: " in stderr
    assert read_megatron(workspace.path / "kept") == [[97], [98]]


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("zst", zstd_compress)])
def test_compressed_files_of_several_frames_and_damaged_ones(workspace, suffix, compress):
    texts = [mixed_text(500, seed) for seed in range(200)]
    lines = "".join(json.dumps({"body": text}) + "\n" for text in texts).encode()
    packed = compress(lines[:1000]) + compress(b"") + compress(lines[1000:])
    for damaged, cause in [(packed[:-9], "cut short"), (packed + b"trailing text", "damaged")]:
        (workspace.path / f"a.jsonl.{suffix}").write_bytes(damaged)
        error = tokenize_error(workspace, f"a.jsonl.{suffix}", "--text-key=body", tokenizer="bytes")
        assert f"a.jsonl.{suffix}: its compressed data is {cause}" in error
    (workspace.path / f"a.jsonl.{suffix}").write_bytes(packed)
    (workspace.path / f"b.txt.{suffix}").write_bytes(compress(b"plain\n"))
    documents = tokenize(workspace, f"*.{suffix}", "--text-key=body", tokenizer="bytes")
    assert documents == [list(text.encode()) for text in [*texts, "plain\n"]]


def test_a_failure_leaves_the_earlier_output_as_it_was(workspace):
    install(workspace, "gpt2")
    before = tokenize(workspace, "input.txt")
    (workspace.path / "latin.txt").write_bytes(b"fine text\n" * 40_000 + b"caf\xe9\n")
    _, stderr = workspace.call("tokenize", "--tokenizer=tok", "--out=out/tokens", "latin.txt", status=2)
    assert "latin.txt:40001: byte 0xE9 is not UTF-8" in stderr
    assert len(os.listdir(workspace.path / "out")) == 2
    assert read_megatron(workspace.path / "out/tokens") == before


def edited(change):
    spec = json.loads(trained("llama3"))
    change(spec)
    return json.dumps(spec)


def with_normalizer(normalizer):
    tokenizer = Tokenizer.from_str(trained("gpt2"))
    tokenizer.normalizer = normalizer
    return tokenizer.to_str()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tokenizer(models.WordPiece({"a": 0})).to_str(), 'model "WordPiece" is not supported'),
        (lambda: Tokenizer(models.Unigram([("a", 0.0)])).to_str(), 'model "Unigram" is not supported'),
        (lambda: Tokenizer(models.BPE({"a": 0}, [])).to_str(), "BPE with neither"),
        (lambda: with_normalizer(normalizers.Lowercase()), 'normalizer "Lowercase" is not supported'),
        (
            lambda: edited(lambda spec: spec.update(pre_tokenizer={"type": "Whitespace"})),
            '"Whitespace" is not',
        ),
        (lambda: edited(lambda spec: spec["model"].update(dropout=0.1)), "model.dropout is not"),
        (lambda: edited(lambda spec: spec["model"].update(end_of_word_suffix="</w>")), "end_of_word_suffix"),
        (lambda: edited(lambda spec: spec["model"]["merges"].insert(3, ["a", "zq"])), 'merges[3] needs "zq"'),
        (lambda: edited(lambda spec: spec["model"]["merges"].insert(3, ["a"])), "merges[3] is not a pair"),
        (lambda: edited(lambda spec: spec["model"]["vocab"].update(zq=5)), "which another has too"),
        (lambda: edited(lambda spec: spec["model"]["vocab"].update(zq=2**40)), "the limit is"),
        (lambda: edited(lambda spec: spec["model"]["vocab"].update(zq=-1)), "not a whole number"),
        (lambda: edited(lambda spec: spec["added_tokens"][0].update(id=3)), "must have id 600"),
        (lambda: trained("gpt2")[:5000], "not valid JSON at byte"),
        (lambda: "[" * 10**6, "nested more than 64 deep"),
        (lambda: "{}", 'no "model"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_and_damaged_tokenizers_are_refused_by_name(workspace, make, cause):
    (workspace.path / "mine.json").write_text(make())
    error = tokenize_error(workspace, "input.txt", tokenizer="mine.json")
    assert error.startswith("error: mine.json: ")
    assert cause in error


def test_a_tokenizer_past_the_size_limit_is_refused_unread(workspace):
    with (workspace.path / "huge.json").open("wb") as file:
        file.truncate(2**34)
    assert "the limit for a tokenizer's file is 128.0 MiB" in tokenize_error(
        workspace, "input.txt", tokenizer="huge.json"
    )


def test_the_benchmark_runs_both_and_compares_their_ids(workspace):
    install(workspace, "llama3")
    options = ["--tokenize=input.txt", "--tokenizer=tok", f"--trainer={TRAINER}", "--json=speed.json"]
    workspace.call(*options, program=ROOT / "tools/bench")
    figures = json.loads((workspace.path / "speed.json").read_text())
    assert figures["same_ids"]
    assert set(figures["containers"]) == {"jsonl", "parquet"}
    assert figures["mebibytes"] == 4000 / 2**20
