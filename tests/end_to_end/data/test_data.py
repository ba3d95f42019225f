"""Data files, sample order, epochs and validation."""

import bz2
import gzip
import lzma

import pytest

from support.data_files import llmc_shard
from support.harness import outcome, sample_text


def test_every_format_of_the_same_tokens_trains_the_same(workspace):
    tokens = list((workspace.path / "input.txt").read_bytes())
    (workspace.path / "gpt2.bin").write_bytes(llmc_shard(tokens))
    (workspace.path / "llama.bin").write_bytes(llmc_shard(tokens, 20240801, 7, "uint32"))
    sources = ["gpt2.bin", "llama.bin", workspace.write_tokens("a.bin", tokens)]
    sources.append(workspace.write_tokens("b.bin", tokens, "uint32"))
    expected = outcome(workspace.train())
    for source in sources:
        assert outcome(workspace.train(f"data.train={source}", "model.vocab_size=256")) == expected


def test_a_glob_is_its_files_in_bytewise_order(workspace):
    for seed, name in enumerate(["b.part", "B.part", "a.part"]):
        (workspace.path / name).write_text(sample_text(100, seed))
    listed = workspace.train("data.train=[B.part, a.part, b.part]")
    assert "18 samples" in listed.stdout
    assert outcome(workspace.train("data.train=*.part")) == outcome(listed)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("bare.bin", b"ab" * 100, "needs its width"),
        ("bare.tokens", b"a\0" * 100, "format: uint16"),
        ("cut.bin", llmc_shard(range(100))[:-2], "promises 100 tokens"),
        ("new.bin", llmc_shard(range(100), version=2), "version 2 is unknown"),
        ("eval.bin", llmc_shard(range(100), magic=20240522), "evaluation file"),
        ("text.gz", gzip.compress(b"text" * 100)[:-5], "cut short"),
        ("ids.gz", gzip.compress(b"a\0" * 100), "compressed, and not text"),
        ("text.xz", lzma.compress(b"text" * 100), "not with gzip or zstd"),
        ("text.bz2", bz2.compress(b"text" * 100), "not with gzip or zstd"),
        ("rows.parquet", b"PAR1\x15\x04" * 9, "rows.parquet: it cannot be read as Parquet"),
        ("wide.txt", "text".encode("utf-16") * 100, "UTF-16"),
        ("empty.txt", b"", "no sample"),
        ("short.txt", b"a" * 16, "needs 17"),
        ("absent.txt", None, "absent.txt: cannot read"),
        ("absent*.txt", None, "no file matches"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused(workspace, name, contents, message):
    if contents is not None:
        (workspace.path / name).write_bytes(contents)
    assert message in workspace.refusal(f"data.train={name}", "model.vocab_size=256")


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_id_in_the_padding_is_refused_with_file_and_offset(workspace, ranks):
    source = workspace.write_tokens("ids.bin", [1] * 1500 + [100] + [1] * 50)
    error = workspace.refusal(f"data.train={source}", "model.vocab_size=100", f"trainer.devices={ranks}")
    assert "ids.bin: token 100 at offset 1,500 is outside the model's 100 ids" in error
    assert "model.vocab_size is required" in workspace.refusal(f"data.train={source}")


def test_an_id_deep_in_a_large_file_is_caught_when_it_is_read(workspace):
    with (workspace.path / "large.bin").open("wb") as file:
        file.seek(2 * 32 * 2**20)
        file.write(b"\xff" * (16 * 2**20))
    run = workspace.train(
        "data.train={path: large.bin, format: uint16}", "model.vocab_size=9", "trainer.devices=2", status=2
    )
    assert run.stderr.count("token 65535 at offset") == 1
    assert run.records()[-1]["status"] == "failed"


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_short_last_step_has_the_same_loss_and_norm(workspace, ranks):
    (workspace.path / "same.txt").write_text("0123456789abcdef" * 10 + "0")
    settings = (
        f"{{max_steps: null, max_epochs: 1, global_batch_size: 4, micro_batch_size: 1, devices: {ranks}}}"
    )
    run = workspace.train("data.train=same.txt", "optim.lr=0", f"trainer={settings}")
    assert run.column("tokens") == [64, 128, 160]
    for field in ("loss", "grad_norm"):
        assert run.column(field) == pytest.approx([run.column(field)[0]] * 3, rel=1e-5)


def test_each_epoch_holds_every_sample_once_in_a_new_order(workspace):
    (workspace.path / "nine.txt").write_text(sample_text(9 * 16 + 1))
    common = [
        "data.train=nine.txt",
        "optim.lr=0",
        "trainer={max_steps: 99, max_epochs: 2, global_batch_size: 1}",
    ]
    plain = workspace.train(*common, "data.shuffle=false").column("loss")
    shuffled = workspace.train(*common).column("loss")
    assert plain[:9] == plain[9:]
    assert sorted(shuffled[:9]) == sorted(shuffled[9:]) == sorted(plain[:9])
    assert plain[:9] != shuffled[:9] != shuffled[9:]


@pytest.mark.parametrize("samples", [2, 13])
def test_validation_is_exact_on_any_rank_count(workspace, samples):
    """The expected loss is that of a training step over the same samples."""
    (workspace.path / "val.txt").write_text(sample_text(samples * 16 + 5, seed=1))
    whole = workspace.train("data.train=val.txt", f"trainer.global_batch_size={samples}").column("loss")[0]
    for ranks in (1, 2, 3):
        run = workspace.train(
            "data.val=val.txt", "optim.lr=0", "model.dropout=0.5", f"trainer.devices={ranks}"
        )
        assert run.column("tokens", "val") == [samples * 16]
        assert run.column("loss", "val") == pytest.approx([whole], rel=1e-6)


def test_validation_follows_its_keys_and_leaves_training_alone(workspace):
    (workspace.path / "other.txt").write_text(sample_text(40, seed=1))
    run = workspace.train(
        "model.dropout=0.1",
        "data.val={large: input.txt, small: other.txt}",
        "trainer={val_check_interval: 2, limit_val_batches: 3}",
    )
    seen = [(record["step"], record["set"], record["tokens"]) for record in run.records("val")]
    assert seen == [(2, "large", 288), (2, "small", 32), (4, "large", 288), (4, "small", 32)]
    assert outcome(run) == outcome(workspace.train("model.dropout=0.1"))


@pytest.mark.parametrize(("fraction", "tail"), [(0.1234, 38), (0.07, 21)])
def test_val_fraction_holds_out_the_tail(workspace, fraction, tail):
    text = sample_text(300)
    (workspace.path / "input.txt").write_text(text)
    (workspace.path / "head.txt").write_text(text[:-tail])
    (workspace.path / "tail.txt").write_text(text[-tail:])
    split = workspace.train(f"data.val_fraction={fraction}")
    files = workspace.train("data.train=head.txt", "data.val=tail.txt")
    assert outcome(split) == outcome(files)
    assert split.records("val") == files.records("val")
