"""`trainer train-tokenizer` against a plain BPE, the tokenizers library and transformers."""

import gzip
import json
import os
import random
from collections import Counter
from itertools import pairwise

import pytest
from pyarrow import parquet, table
from tokenizers import Tokenizer

from support.data_files import read_megatron, write_jsonl
from support.harness import ROOT, TRAINER, snapshot
from support.tokenizer_zoo import ODD_TEXTS, mixed_text


def train(workspace, *arguments, size=500, out="tok"):
    workspace.call("train-tokenizer", *arguments, "--vocab-size", size, "--out", out)
    return (workspace.path / out / "tokenizer.json").read_text()


def plain_bpe(library, texts, count):
    """Counts every pair afresh for each merge. Of equally frequent pairs, the one of the lowest ids wins."""
    names = [library.id_to_token(byte) for byte in range(256)]
    pieces = (piece for text in texts for piece, _ in library.pre_tokenizer.pre_tokenize_str(text))
    words = [([names.index(name) for name in piece], times) for piece, times in Counter(pieces).items()]
    merges = []
    while len(merges) < count:
        pairs = Counter()
        for word, times in words:
            for pair in pairwise(word):
                pairs[pair] += times
        if not pairs:
            break
        left, right = min(pairs, key=lambda pair: (-pairs[pair], pair))
        for word, _ in words:
            for at in range(len(word)):
                if word[at : at + 2] == [left, right]:
                    word[at : at + 2] = [len(names)]
        merges.append([names[left], names[right]])
        names.append(names[left] + names[right])
    return merges


@pytest.mark.parametrize("seed", range(6))
def test_merges_equal_those_of_a_plain_bpe(workspace, seed):
    """Texts of few letters are full of overlapping pairs and of ties."""
    draw = random.Random(seed)
    letters = ["aab ", "aaaaaab é", "ab", "abc \n1"][seed % 4]
    texts = ["".join(draw.choices(letters, k=draw.randrange(60))) for _ in range(40)]
    if seed == 5:
        texts = [mixed_text(60, number).replace("<|", "") for number in range(10)]
    write_jsonl(workspace.path / "texts.jsonl", [{"text": text} for text in texts])
    written = train(workspace, "texts.jsonl", size=457)
    assert json.loads(written)["model"]["merges"] == plain_bpe(Tokenizer.from_str(written), texts, 200)


def test_threads_chunks_and_containers_do_not_change_the_tokenizer(workspace):
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdeéф語", k=draw.randrange(1, 9))) for _ in range(20_000)]
    text = " ".join(draw.choices(words, k=420_000))
    assert len(text.encode()) > 3 * 2**20
    (workspace.path / "long.txt").write_text(text, encoding="utf-8-sig")
    (workspace.path / "long.jsonl.gz").write_bytes(gzip.compress(json.dumps({"body": text}).encode(), 1))
    first = train(workspace, "long.txt", "--threads=1", size=3000)
    assert train(workspace, "long.txt", "--threads=5", size=3000, out="five") == first
    assert train(workspace, "long.jsonl.gz", "--text-key=body", size=3000, out="record") == first
    parquet.write_table(table({"text": [text]}), workspace.path / "long.parquet")
    assert train(workspace, "long.parquet", size=3000, out="table") == first


def test_the_folder_loads_here_and_in_transformers(workspace):
    from transformers import AutoTokenizer

    (workspace.path / "corpus").mkdir()
    (workspace.path / "corpus/a.txt").write_text(
        mixed_text(5000, seed=0).replace("\0", "") + " नमस्ते" * 100 + "[PAD]" * 500
    )
    turns = [{"role": "user", "content": "quokka"}, {"role": "assistant", "content": "wombat"}]
    write_jsonl(workspace.path / "corpus/b.jsonl", [{"messages": turns}] * 200)
    train(workspace, "corpus", "--special-tokens=[PAD],<|im_end|>", size=700)
    assert sorted(os.listdir(workspace.path / "tok")) == ["tokenizer.json", "tokenizer_config.json"]

    oracle = AutoTokenizer.from_pretrained(workspace.path / "tok")
    assert (len(oracle), oracle.eos_token) == (700, "<|endoftext|>")
    assert sorted(oracle.all_special_ids) == [697, 698, 699]
    assert [len(oracle.encode(word)) for word in ["[PAD]", " नमस्ते", "quokka", "wombat"]] == [1] * 4
    assert not {"PAD", "_start"} & oracle.get_vocab().keys()
    write_jsonl(workspace.path / "texts.jsonl", [{"text": text} for text in ODD_TEXTS])
    workspace.call("tokenize", "--tokenizer=tok", "--out=ids", "texts.jsonl")
    for text, ids in zip(ODD_TEXTS, read_megatron(workspace.path / "ids"), strict=True):
        assert ids == [*oracle.encode(text), oracle.eos_token_id]
        assert oracle.decode(ids[:-1]) == text
    run = workspace.train("data.tokenizer=tok", "data.cache_dir=cache")
    assert len(run.state()["token_embedding.weight"]) == 700


def test_a_text_without_breaks_gives_tokens_of_bounded_length(workspace):
    (workspace.path / "same.txt").write_text("ж" * 2**19)
    _, stderr = workspace.call("train-tokenizer", "same.txt", "--vocab-size=1000", "--out=tok")
    library = Tokenizer.from_file(str(workspace.path / "tok/tokenizer.json"))
    assert f"the text gives only {library.get_vocab_size()} tokens, not 1,000" in stderr
    assert max(map(len, library.get_vocab())) == 256


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["latin.txt"], "latin.txt:40001: byte 0xE9 is not UTF-8"),
        (["input.txt", "bad.jsonl"], "bad.jsonl:2: "),
        (["empty.jsonl"], "empty.jsonl: there is no text"),
        (["absent.txt"], "absent.txt"),
        (["input.txt", "--special-tokens=ab,é"], "at least two characters"),
        (["input.txt", "--special-tokens=" + "x" * 1025], "the limit is 1024"),
        (["input.txt", "--special-tokens=ab,cd,ef,gh"], "alone take 261"),
    ],
)
def test_bad_input_writes_nothing(workspace, arguments, cause):
    (workspace.path / "latin.txt").write_bytes(b"fine text\n" * 40_000 + b"caf\xe9\n")
    (workspace.path / "bad.jsonl").write_text('{"text": "a"}\n{"text": \n{"text": "b"}\n')
    (workspace.path / "empty.jsonl").write_text('{"text": ""}\n')
    error = workspace.command_error(
        "train-tokenizer", *arguments, "--vocab-size=260", "--out=tok", writes_no="*tok*"
    )
    assert cause in error


def test_an_occupied_folder_needs_force_and_survives_a_failure(workspace):
    train(workspace, "input.txt", size=270)
    (workspace.path / "tok/added_tokens.json").write_text('{"<old>": 270}')
    (workspace.path / "latin.txt").write_bytes(b"caf\xe9 au lait")
    before = snapshot(workspace.path / "tok")
    options = ["--vocab-size=280", "--out=tok"]
    assert "pass --force" in workspace.command_error("train-tokenizer", "input.txt", *options)
    assert "latin.txt:1: " in workspace.command_error("train-tokenizer", "latin.txt", *options, "--force")
    assert snapshot(workspace.path / "tok") == before
    assert Tokenizer.from_str(train(workspace, "input.txt", "--force", size=280)).get_vocab_size() == 280
    assert not (workspace.path / "tok/added_tokens.json").exists()


def test_the_benchmark_finds_the_compression_of_the_library(workspace):
    pages = sorted((ROOT / "docs").glob("*.md"))
    (workspace.path / "docs.txt").write_text("".join(page.read_text() for page in pages))
    options = [
        "--train-tokenizer=docs.txt",
        "--vocab-size=2000",
        f"--trainer={TRAINER}",
        "--json=figures.json",
    ]
    workspace.call(*options, program=ROOT / "tools/bench")
    figures = json.loads((workspace.path / "figures.json").read_text())
    assert figures["trainer"]["bytes_per_token"] > 2
    assert figures["trainer"]["bytes_per_token"] == pytest.approx(
        figures["tokenizers"]["bytes_per_token"], rel=0.01
    )
