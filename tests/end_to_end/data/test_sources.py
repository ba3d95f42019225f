"""Megatron files, the token cache, mixtures and their cursors, isolation, and `trainer data`."""

import gzip
import json
import os
import shutil
import signal
from collections import Counter

import numpy as np
import pytest

from support.data_files import CACHED, llmc_shard, one_epoch, samples, write_jsonl, write_megatron
from support.harness import outcome, sample_text
from support.processes import killed_on_exit, wait_for_files, wait_until
from support.tokenizer_zoo import end_token, install, mixed_text

PARTIAL_TOKENS = "cache/.*.partial/*/tokens.bin"


def entries(workspace):
    return sorted(path.name for path in workspace.path.glob("cache/*") if path.name != "seen")


def test_megatron_files_of_any_type_and_by_any_name_give_the_same_samples(workspace):
    tokens = list((workspace.path / "input.txt").read_bytes())
    expected = [sample["ids"] for sample in one_epoch(workspace)]
    for code, name in [
        (1, "m"),
        (2, "m.bin"),
        (3, "m.idx"),
        (4, "m.*"),
        (5, "m"),
        (8, "{path: m.bin, format: uint16}"),
    ]:
        write_megatron(workspace.path / "m", [tokens[:7], [], tokens[7:]], code)
        assert [
            row["ids"] for row in one_epoch(workspace, f"data.train={name}", "model.vocab_size=256")
        ] == expected


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (
            "bin",
            lambda data: data[:-2],
            "m.idx: not a sound Megatron index: sequence 1 has 50 tokens from byte 200, but the .bin has 298",
        ),
        ("bin", lambda data: data + b"\0\0", "the .bin has 302 bytes"),
        ("idx", lambda data: data[:-1], "do not make its 81 bytes"),
        ("idx", lambda data: data[:20], "the header takes 34"),
        ("idx", lambda data: data[:9] + b"\2" + data[10:], "its version is 2"),
        ("idx", lambda data: data[:17] + b"\7" + data[18:], "not one of whole numbers"),
        ("idx", lambda data: data[:34] + b"\1" + data[35:], "sequence 0 has 1 tokens"),
        ("idx", lambda data: data[:18] + b"\xff" * 8 + data[26:], "18446744073709551615 sequences"),
        ("bin", lambda data: b"\xff\xff" + data[2:], "m.bin: token -1 at offset 0"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_damaged_megatron_pair_is_refused(workspace, suffix, damage, message):
    write_megatron(workspace.path / "m", [range(100), range(50)], code=3)
    path = workspace.path / f"m.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    assert message in workspace.refusal("data.train=m", "model.vocab_size=256")


def test_train_takes_text_as_tokenize_does(workspace):
    library = install(workspace, "llama3")
    texts = [mixed_text(40, seed) for seed in range(20)]
    write_jsonl(workspace.path / "a.jsonl", [{"text": text} for text in texts])
    (workspace.path / "a.json.gz").write_bytes(gzip.compress((workspace.path / "a.jsonl").read_bytes()))
    workspace.call("tokenize", "--tokenizer", "tok", "--out", "made", "a.jsonl")
    ids = [token for text in texts for token in [*library.encode(text).ids, end_token(library)]]
    expected = workspace.train(
        f"data.train={workspace.write_tokens('ids.bin', ids)}", f"model.vocab_size={library.get_vocab_size()}"
    )
    for name in ("a.jsonl", "a.json.gz", "made"):
        assert workspace.train(f"data.train={name}", *CACHED).column("loss") == expected.column("loss")


def test_the_cache_is_keyed_by_content_tokenizer_and_chat_format(workspace):
    install(workspace, "qwen")
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    write_jsonl(workspace.path / "a.jsonl", [{"messages": turns}])

    def builds(*overrides):
        before = entries(workspace)
        samples(
            workspace,
            *CACHED,
            "data.train=a.jsonl",
            "data.chat_format=chatml",
            "data.seq_length=200",
            *overrides,
        )
        return entries(workspace) != before

    assert builds()
    shutil.copy(workspace.path / "a.jsonl", workspace.path / "b.jsonl")
    assert not builds("data.train=b.jsonl", "data.seq_length=300", "data.pack=true")
    assert builds("data.chat_format=llama3")
    install(workspace, "smollm2")
    assert builds()
    write_jsonl(workspace.path / "a.jsonl", [{"messages": turns * 2}])
    assert builds()


def test_a_known_file_is_not_read_again_but_an_edit_is_noticed(workspace):
    install(workspace, "gpt2")
    path = workspace.path / "input.txt"
    path.write_text(sample_text(70_000))
    first = samples(workspace, *CACHED)

    def is_noted():
        assert samples(workspace, *CACHED) == first
        return any(workspace.path.glob("cache/seen/*/digest"))

    # A digest is noted only once the file's change time, which cannot be set, is a few seconds old.
    wait_until(is_noted, interval=0.25)
    [note] = workspace.path.glob("cache/seen/*/digest")
    note.write_text("0" * 16)
    assert samples(workspace, *CACHED) == first
    assert len(entries(workspace)) == 2  # The forged digest was trusted, so it got an entry of its own.
    stamp = path.stat()
    path.write_text("X" + path.read_text()[1:])
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert samples(workspace, *CACHED)[0]["text"].startswith("X")


def test_the_cache_is_the_user_s_by_default_and_its_faults_are_named(workspace):
    install(workspace, "gpt2")
    home = {"XDG_CACHE_HOME": str(workspace.path / "mine")}
    workspace.call("data", "tiny.yaml", "data.tokenizer=tok", env=home)
    [tokens] = workspace.path.glob("mine/trainer/tokens/*/tokens.bin")
    tokens.write_bytes(b"")
    assert "are damaged; delete this folder" in workspace.refusal("data.tokenizer=tok", env=home)
    assert "set data.cache_dir" in workspace.refusal("data.tokenizer=tok", "data.cache_dir=input.txt/cache")


def test_one_rank_builds_the_cache_for_all(workspace):
    install(workspace, "gpt2")
    run = workspace.train(*CACHED, "trainer.devices=3")
    assert run.stderr.count("tokenized input.txt") == len(entries(workspace)) == 1


def test_a_job_waits_for_another_s_build_and_takes_over_if_that_is_killed(workspace):
    install(workspace, "gpt2")
    (workspace.path / "input.txt").write_text(sample_text(100_000) * 200)
    command = ["data", "tiny.yaml", *CACHED, "trainer.threads=1", "--json"]
    with killed_on_exit(workspace.start(*command)) as builder:
        wait_for_files(builder, workspace.path, PARTIAL_TOKENS)
        builder.send_signal(signal.SIGSTOP)
        with workspace.start(*command) as waiter:
            told = waiter.stderr.readline()
            visible = [name for name in entries(workspace) if not name.startswith(".")]
            builder.kill()
            shown = waiter.stdout.read()
    assert "waiting for another process to tokenize input.txt" in told
    assert (visible, waiter.returncode, len(entries(workspace))) == ([], 0, 1)
    assert workspace.call(*command) == (shown, "")


def test_a_changed_tokenizer_shows_as_changed_data(workspace):
    install(workspace, "gpt2")
    workspace.train(*CACHED, name="run")
    path = workspace.path / "tok/tokenizer.json"
    spec = json.loads(path.read_text())
    spec["model"]["merges"].pop()
    path.write_text(json.dumps(spec))
    assert (
        "data.train: was tok ("
        in workspace.train(*CACHED, "trainer.max_steps=6", name="run", status=2).stderr
    )


def test_a_run_keeps_its_tokenizer_when_its_origin_is_gone(workspace):
    install(workspace, "qwen", eos_token="<|im_end|>")
    (workspace.path / "tok/generation_config.json").write_text('{"top_k": 7}')
    workspace.train(*CACHED, name="base")
    tuning = ["model.from=base", "data.cache_dir=cache"]
    whole = workspace.train(*tuning, "trainer.max_steps=6")
    workspace.train(*tuning, name="tuned")
    companions = {path.name: path.read_bytes() for path in (workspace.path / "tok").iterdir()}
    for folder in ("base", "tok", "cache"):
        shutil.rmtree(workspace.path / folder)
    resumed = workspace.train(*tuning, "trainer.max_steps=6", name="tuned")
    assert outcome(resumed) == outcome(whole)
    assert {name: (resumed.checkpoints()[-1] / name).read_bytes() for name in companions} == companions
    assert "rank" in "".join(row["text"] for row in samples(workspace, *tuning, "run.dir=tuned"))


def write_sources(workspace, **sizes):
    for seed, (name, size) in enumerate(sizes.items()):
        (workspace.path / name).write_text(sample_text(16 * size + 1, seed))


def mixture(**weights):
    return (
        "data.train=["
        + ", ".join(f"{{path: {name}, weight: {weight}}}" for name, weight in weights.items())
        + "]"
    )


def test_a_mixture_follows_its_weights_and_tells_its_epochs(workspace):
    write_sources(workspace, a=10, b=40, c=5)
    train = mixture(a=3, b=1, c=0)
    drawn = [
        row["source"]
        for row in samples(workspace, train, "data.shuffle=true", "trainer.global_batch_size=160")
    ]
    assert Counter(Counter(drawn).values()) == {12: 10, 1: 40}
    assert [name[0] for name in drawn[:8]].count("a") == 6
    stdout = workspace.train(train).stdout
    assert "a: 10 samples, 161 tokens, 160 scored; 75% of the mixture; 1.80 epochs" in stdout
    assert "gives b no weight" in workspace.refusal("data.train=[{path: a, weight: 1}, b]")
    assert "only weights of 0" in workspace.refusal(mixture(a=0))
    assert "validation scores each sample once" in workspace.refusal("data.val={path: a, weight: 1}")
    (workspace.path / "c").write_text("short")
    assert "gives c no sample" in workspace.refusal(mixture(a=1, c=1))


def test_a_mixture_resumes_bit_for_bit(workspace):
    write_sources(workspace, a=5, b=7, c=3)
    train = mixture(a=0.5, b=0.3, c=0.17)
    workspace.train(train, "trainer.max_steps=3", name="run")
    assert outcome(workspace.train(train, "trainer.max_steps=7", name="run")) == outcome(
        workspace.train(train, "trainer.max_steps=7")
    )


@pytest.mark.parametrize("before", [mixture(a=3, b=1), "data.train=[a, b]", "data.train=b"])
def test_after_reweighting_each_source_goes_on_where_it_stopped(workspace, before):
    """With a rate of 0, a loss tells which sample a step took."""
    write_sources(workspace, a=12, b=12)
    common = [
        "optim.lr=0",
        "trainer.global_batch_size=1",
        "data.shuffle=true",
        "checkpoint.allow_changes=[data.train]",
    ]
    listed = [row["source"] for row in one_epoch(workspace, "data.train=[a, b]")]
    losses = workspace.train(
        *common, "data.train=[a, b]", "data.shuffle=false", "trainer.max_steps=24"
    ).column("loss")
    workspace.train(*common, before, "trainer.max_steps=8", name="run")
    after = mixture(b=1, a=2)
    assert (
        "data.train: was"
        in workspace.train(*common[:3], after, "trainer.max_steps=60", name="run", status=2).stderr
    )
    workspace.train(*common, after, "trainer.max_steps=15", name="run")
    run = workspace.train(*common, after, "trainer.max_steps=60", name="run")
    taken = [listed[losses.index(loss)] for loss in run.column("loss")]
    for name in "ab":
        own = [source for source in taken if source.startswith(name)]
        assert len(set(own[:12])) == 12
    for step, train in [(3, before), (9, after), (41, after)]:
        [row] = samples(workspace, *common, train, "run.dir=run", f"--step={step}")
        assert row["source"] == taken[step - 1]


def test_changed_contents_are_named(workspace):
    install(workspace, "gpt2")
    write_sources(workspace, a=20, b=20)
    workspace.train(*CACHED, mixture(a=1, b=1), name="run")
    (workspace.path / "b").write_text(sample_text(321, seed=9))
    assert (
        "now b ("
        in workspace.train(*CACHED, mixture(a=1, b=1), "trainer.max_steps=9", name="run", status=2).stderr
    )


def test_any_position_is_found_without_reading_up_to_it(workspace):
    write_sources(workspace, a=10, b=7)
    rows = samples(workspace, mixture(a=1, b=1), f"--position={2 * 10**15}")
    assert [row["source"] for row in rows[:2]] == [
        "a, tokens 0 to 16",
        f"b, tokens {10**15 % 7 * 16} to {10**15 % 7 * 16 + 16}",
    ]


@pytest.mark.parametrize("kind", ["megatron", "nanogpt", "llmc"])
def test_no_target_crosses_a_boundary(workspace, kind):
    documents = [[1] * 4 + [9], [2] * 10 + [9], [9], [3] * 20 + [9]]
    tokens = [token for document in documents for token in document]
    source = "m.bin"
    if kind == "megatron":  # The second document has two sequences, and an empty one follows it.
        write_megatron(
            workspace.path / "m",
            [tokens[:5], tokens[5:8], tokens[8:16], [], *documents[2:]],
            boundaries=[0, 1, 3, 4, 5, 6],
        )
    elif kind == "nanogpt":
        source = workspace.write_tokens("m.bin", tokens)
    else:
        (workspace.path / "m.bin").write_bytes(llmc_shard([9, *tokens[:-1]]))
    common = [f"data.train={source}", "model.vocab_size=10", "data.isolate_documents=true"]
    if kind != "megatron":
        assert "data.delimiter_id" in workspace.refusal(*common)
        common.append("data.delimiter_id=9")
    rows = one_epoch(workspace, *common)
    assert [row["document_starts"] for row in rows] == [[5, 16], [1]]
    assert [np.flatnonzero(np.equal(row["mask"], 0)).tolist() for row in rows] == [[0, 5, 16], [0, 1]]
    assert workspace.train(*common, "trainer.global_batch_size=2").column("tokens")[0] == 29


def test_any_step_is_shown_with_the_run_s_skips(workspace):
    """Every third sample is a row of one-token documents, whose batch has nothing to score and is skipped."""
    source = workspace.write_tokens("ids.bin", ([1] * 32 + [9] * 16) * 5 + [1])
    common = [f"data.train={source}", "model.vocab_size=10", "trainer.global_batch_size=1", "run.dir=run"]
    common += ["data.isolate_documents=true", "data.delimiter_id=9", "data.shuffle=false"]
    assert samples(workspace, *common, "--step=3")[0]["position"] == 2
    run = workspace.train(*common, "trainer.max_steps=5", name="run")
    assert len(run.records("skip")) == 2
    assert [samples(workspace, *common, f"--step={step}")[0]["position"] for step in (2, 3, 5, 7)] == [
        1,
        3,
        6,
        8,
    ]
    assert samples(workspace, *common, "--position=2")[0]["scored"] == 0
    _, stderr = workspace.call("data", "tiny.yaml", "trainer.max_epochs=1", "--step=43", status=2)
    assert "ends the run at step 42" in stderr


def test_steps_to_come_are_shown_past_the_ranges_to_skip(workspace):
    common = ["spikes.skip_positions=[[0, 1], [10, 19], [15, 22]]", "data.shuffle=true"]
    foreseen = [
        [row["position"] for row in samples(workspace, *common, f"--step={step}")] for step in (1, 2, 3, 4)
    ]
    run = workspace.train(*common)
    assert [positions[0] for positions in foreseen] == run.column("position") == [2, 8, 23, 29]
    assert np.cumsum([16 * len(positions) for positions in foreseen]).tolist() == run.column("tokens")


def test_a_stop_signal_ends_tokenizing_and_leaves_nothing(workspace):
    install(workspace, "gpt2")
    (workspace.path / "input.txt").write_text(sample_text(100_000) * 200)
    with workspace.start("tiny.yaml", *CACHED) as builder:
        wait_for_files(builder, workspace.path, PARTIAL_TOKENS)
        builder.terminate()
        assert "stopped by a signal while tokenizing" in builder.stderr.read()
    assert (builder.returncode, entries(workspace)) == (75, [])


def test_a_tokenizer_may_be_a_model_in_the_hub_s_cache(workspace):
    model = workspace.path / "hub/models--some--one"
    for folder in ("snapshots", "refs"):
        (model / folder).mkdir(parents=True)
    install(workspace, "gpt2", name=model / "snapshots/abc")
    for name, text in [
        ("refs/main", "abc"),
        ("snapshots/abc/config.json", ""),
        ("snapshots/abc/model.safetensors", ""),
    ]:
        (model / name).write_text(text)
    hub = {"HF_HUB_CACHE": str(model.parent)}
    assert (
        "<|endoftext|>"
        in workspace.call("tokenize", "--tokenizer=some/one", "--out=ids", "input.txt", env=hub)[0]
    )
    assert "some/two: no such file; a tokenizer is" in workspace.refusal("data.tokenizer=some/two", env=hub)


def test_text_key_names_the_field_that_holds_the_text(workspace):
    text = (workspace.path / "input.txt").read_text()
    (workspace.path / "usual.jsonl").write_text(json.dumps({"text": text}))
    (workspace.path / "other.jsonl").write_text(json.dumps({"text": "unused", "body": text}))
    usual = workspace.train("data.train=usual.jsonl")
    assert workspace.train("data.train=other.jsonl", "data.text_key=body").column("loss") == usual.column(
        "loss"
    )
