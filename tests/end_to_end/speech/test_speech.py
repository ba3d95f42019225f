"""Speech as its users meet it: lists, audio, tokens, meters and the commands."""

import json
import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from support.harness import ROOT, Workspace, outcome
from support.speech_corpus import read_list, read_wav, speak, write_flac, write_list, write_wav


@pytest.fixture(scope="module")
def plain(shared_speech):
    return shared_speech.train(name="plain")


def samples_by_id(workspace, *overrides):
    """The training set's samples, by id."""
    stdout, _ = workspace.call("data", "tiny.yaml", "trainer.global_batch_size=23", *overrides, "--json")
    return {sample["id"]: sample for sample in map(json.loads, stdout.splitlines())}


def append_to_list(workspace, text, name="train"):
    with (workspace.path / f"corpus/{name}.lst").open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace(" ", " \t").replace("\n", "\t\n \n\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
    ],
    ids=["bom-crlf", "tabs-blank-lines", "cr"],
)
def test_an_untidy_list_reads_as_a_clean_one(speech, plain, change):
    path = speech.path / "corpus/train.lst"
    path.write_bytes(change(path.read_text()).encode())
    run = speech.train()
    assert outcome(run) == outcome(plain)
    assert run.manifest()["data"] == plain.manifest()["data"]


def test_flac_stereo_and_absolute_paths_train_as_the_mono_wav_does(speech, plain):
    lines = []
    for number, (path, transcript) in enumerate(read_list(speech.path / "corpus/train.lst")):
        samples = read_wav(path)
        if number % 6 < 2:
            path = path.with_suffix(".flac")
            write_flac(path, samples, states_length=number % 6 == 0)
        else:
            apart = np.random.default_rng(number).integers(-5000, 5000, samples.size)
            write_wav(path, np.stack([samples + apart, samples - apart], 1))
        lines.append(f"train-{number} {path} 1e3 {transcript}\n")
    (speech.path / "other.lst").write_text("".join(lines))
    run = speech.train("data.train=other.lst", "speech={check_audio: headers, cache_mb: 0, workers: 3}")
    assert outcome(run) == outcome(plain)
    assert "not of their listed duration" in run.stdout


def add_bad_samples(workspace):
    """Appends bad lines to train.lst, from line 24 on. Returns each line with the error that it must get."""
    audio = workspace.path / "corpus/audio"
    (audio / "empty.wav").touch()
    (audio / "text.wav").write_text("This is no audio. " * 9)
    write_flac(audio / "cut.flac", speak("ab"))
    (audio / "cut.flac").write_bytes((audio / "cut.flac").read_bytes()[:2000])
    write_wav(audio / "rate.wav", speak("ab"), 16000)
    write_wav(audio / "brief.wav", np.zeros(199))
    write_wav(audio / "four.wav", speak("ab")[:1080])  # It has 12 frames, and 4 after the stride.
    header = struct.pack(
        "<4sI4s4sIHHIIHH4sI", b"RIFF", 4036, b"WAVE", b"fmt ", 16, 3, 1, 8000, 32000, 4, 32, b"data", 4000
    )
    (audio / "nan.wav").write_bytes(header + np.full(1000, np.nan, "<f4").tobytes())
    faults = {
        "gone audio/gone.wav 1 ab": "gone.wav cannot be read: No such file",
        "empty audio/empty.wav 1 ab": "empty.wav is empty",
        "text audio/text.wav 1 ab": "text.wav cannot be decoded",
        "cut audio/cut.flac 1 ab": "cut.flac cannot be decoded",
        "nan audio/nan.wav 1 ab": "not finite",
        "rate audio/rate.wav 1 ab": "16000 Hz, but speech.sample_rate is 8000",
        "brief audio/brief.wav 1": "less than one frame",
        "long audio/four.wav 1 abb": "4 tokens need 5 frames",
        "few audio/four.wav": "only 2 of 3 fields",
        "words audio/four.wav ab c": '"ab" is not a duration',
    }
    append_to_list(workspace, "\n".join([*faults, "tight audio/four.wav 135 aba\n"]))
    return faults


def test_every_bad_sample_is_named_before_training(speech):
    faults = add_bad_samples(speech)
    lines = speech.refusal().splitlines()
    assert "10 bad samples" in lines[0]
    assert "data.skip_bad_records" in lines[-1]
    for number, (said, (line, fault)) in enumerate(zip(lines[1:-1], faults.items(), strict=True), 24):
        assert f"corpus/train.lst:{number}: sample {line.split()[0]}: " in said
        assert fault in said


def test_skipping_is_counted_and_leaves_the_sound_samples(speech):
    add_bad_samples(speech)
    run = speech.train("data.skip_bad_records=true", "trainer={max_steps: null, max_epochs: 1}")
    assert re.search(r"set train: 24 utterances.*; 10 bad samples skipped", run.stdout)
    assert run.column("tokens") == [5, 10, 15, 20, 24]
    assert np.isfinite(run.column("loss")).all()


def test_an_unknown_letter_and_a_wrong_encoding_are_named(speech):
    append_to_list(
        speech,
        "odd audio/test-0.wav 1 aßa\n".encode() + "old audio/test-0.wav 1 é\n".encode("latin-1"),
        "test",
    )
    error = speech.refusal()
    assert 'corpus/test.lst:8: sample odd: "ß" is not one of the model\'s 5 tokens' in error
    assert "corpus/test.lst:9: sample old: the transcript is not valid UTF-8" in error


def test_a_fault_that_headers_hide_names_its_sample_when_it_is_met(speech):
    add_bad_samples(speech)
    (speech.path / "corpus/own.lst").write_text("cut audio/cut.flac 1 abcé\n")
    run = speech.train("data.train=corpus/own.lst", "speech.check_audio=headers", status=2)
    assert "corpus/own.lst:1: sample cut: " in run.stderr


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=none.lst", "none.lst"),
        ("data.train=corpus/audio/test-0.wav", "not text"),
        ("data.val=empty.txt", "gives set val no sample"),
        ("data.train=[{path: corpus/train.lst, weight: 1}]", "has weights"),
        ("data.seq_length=16", "data.seq_length has no meaning for speech"),
        ("parallel.sequence=true", "parallel.sequence is not supported for speech"),
        ("model.vocab_size=9", "the tokens and the blank are 6"),
        ("speech.conv_kernel=4", "must be odd"),
        ("speech.high_hz=4001", "above half"),
        ("speech.low_hz=4000", "must be below"),
        ("speech.frame_ms=0.1", "the least is 8"),
        ("speech.max_seconds=0.5", "over speech.max_seconds"),
        ("speech.word_separator=' '", "no white space"),
        ("speech.spec_augment.start_step=0", "freq_width is 27, more than speech.mel_bins, 12"),
        ("speech.tokens=empty.txt", "there is no token"),
        ("speech.tokens=corpus/train.lst", "train.lst:1: this line has 5 fields"),
        ("speech.tokens=twice.txt", 'twice.txt:3: the token "a" is already on line 1'),
        ("speech.lexicon=twice.txt", 'twice.txt:1: "a" has no spelling'),
    ],
)
def test_bad_settings_are_refused(speech, override, words):
    (speech.path / "empty.txt").write_text("\n")
    (speech.path / "twice.txt").write_text("a\nb\na\n")
    assert words in speech.refusal(override)


def test_text_and_speech_refuse_what_is_the_other_s(plain, shared_workspace, tmp_path):
    text = Workspace(tmp_path)
    assert "speech.mel_bins has no meaning for text" in text.refusal("speech.mel_bins=40")
    assert "data.seq_length is required" in text.refusal("data.seq_length=null")
    audio = shared_workspace.path / "corpus/audio/test-0.wav"
    assert "gpt2 model" in text.call("transcribe", text.train().folder, audio, status=2)[1]
    assert "transcribe" in text.call("generate", plain.folder, "--prompt", "a", status=2)[1]
    assert "speech" in text.call("export", plain.folder, "out", status=2)[1]
    assert not (tmp_path / "out").exists()
    assert "leave it out" in shared_workspace.refusal("model.from=plain", "speech.hop_ms=20")
    stdout, stderr = text.call("transcribe", plain.folder, audio, "gone.wav", status=2)
    assert (stdout, "gone.wav cannot be read" in stderr) == ("", True)


def test_a_tokens_file_gives_the_ids_and_a_lexicon_the_spellings(speech):
    assert samples_by_id(speech)["train-0"]["ids"] == [0, 1, 1, 0, 3, 2, 4, 2, 3]
    (speech.path / "tokens.txt").write_bytes("\ufeff_\r\né\r\nc\r\nb\r\na\r\nbb\r\n\r\n".encode())
    (speech.path / "lexicon.txt").write_text("abba\ta bb a _\nabba a b b a _\n")
    sample = samples_by_id(speech, "speech={tokens: tokens.txt, lexicon: lexicon.txt, word_separator: _}")[
        "train-0"
    ]
    assert (sample["ids"], sample["text"]) == ([4, 5, 4, 0, 2, 1, 2, 0], "abba céc")
    assert (
        "train.lst:1: sample train-0" in speech.call("data", "tiny.yaml", "trainer.global_batch_size=23")[0]
    )


def test_val_fraction_holds_out_the_tail_of_each_list(speech):
    run = speech.train("data={train: corpus/*.lst, val: null, val_fraction: 0.2}")
    assert run.column("tokens", "val") == [5 + 2]
    assert "set train: 23 utterances" in run.stdout


def test_padding_changes_no_loss(speech, plain):
    """In a batch of one an utterance has little padding; in a batch with the longest, most have much."""
    scoring = ("eval", "tiny.yaml", f"run.dir={plain.folder}")
    alone, together = (
        json.loads(speech.call(*scoring, f"trainer.global_batch_size={size}")[0]) for size in (1, 7)
    )
    assert alone == pytest.approx(together, rel=1e-6)


def test_spec_augment_starts_at_its_update_and_never_in_validation(speech):
    frozen = ("optim.lr=0", "trainer.max_steps=5")
    clean, masked = (
        speech.train(*frozen, f"speech.spec_augment={{start_step: {start}, freq_width: 4}}")
        for start in ("null", 3)
    )
    same = [a == b for a, b in zip(clean.column("loss"), masked.column("loss"), strict=True)]
    assert same == [True, True, False, False, False]
    assert clean.column("loss", "val") == masked.column("loss", "val")


def test_spec_augment_with_no_masks_is_off(speech):
    none = "speech.spec_augment={start_step: 0, freq_masks: 0, freq_width: 4, time_masks: 0}"
    assert outcome(speech.train(none)) == outcome(speech.train())


def test_the_training_meters_take_the_same_samples_in_every_epoch(speech):
    def records(percent, *overrides):
        epochs = "trainer={max_steps: 2, global_batch_size: 23}"
        return speech.train(epochs, f"speech.train_eval_percent={percent}", *overrides).records("train")

    listed = read_list(speech.path / "corpus/train.lst")
    words = sum(len(transcript.split()) for _, transcript in listed)
    assert [record["reference_words"] for record in records(100)] == [words, words]
    some = {record["reference_words"] for record in records(50) + records(50, "run.seed=7")}
    assert len(some) == 1
    assert 0 < some.pop() < words
    unmetered = records(0)[0]
    assert "wer" not in unmetered
    seconds = unmetered["audio_seconds_per_second"] * unmetered["step_ms"] / 1000
    assert seconds == pytest.approx(sum(read_wav(path).size for path, _ in listed) / 8000)


def test_the_checkpoint_with_the_lowest_word_error_rate_is_kept(speech):
    """Set `wrong` is partly mislabelled, so its loss rises while its errors fall."""
    write_list(speech.path / "corpus", "wrong", ["ab", "céc", "céc"], seed=200)
    path = speech.path / "corpus/wrong.lst"
    path.write_text(path.read_text().replace("céc", "abab"))
    run = speech.train(
        "data.val={right: corpus/test.lst, wrong: corpus/wrong.lst}",
        "trainer={max_steps: 60, val_check_interval: 10}",
        "checkpoint={keep_last: 1, best_set: wrong}",
    )
    scores = [record for record in run.records("val") if record["set"] == "wrong"]
    least = min(record["wer"] for record in scores)
    assert min(scores, key=lambda record: record["loss"])["wer"] > least
    assert run.records("val")[-2]["wer"] < 30
    stdout, stderr = speech.call("transcribe", run.folder, "corpus/audio/wrong-0.wav", "--best")
    assert stdout == "ab\n"
    assert int(re.search(r"step (\d+)", stderr)[1]) in [r["step"] for r in scores if r["wer"] == least]


def test_a_loss_that_is_not_finite_names_its_samples(speech):
    run = speech.train(
        "trainer={precision: fp16, devices: 2}",
        "optim.lr=1e4",
        "amp={loss_scale: 1, max_consecutive_skips: 2}",
        status=3,
    )
    skip = run.records("skip")[0]
    stdout, _ = speech.call("data", "tiny.yaml", "--position", skip["position"], "--json")
    for sample in map(json.loads, stdout.splitlines()):
        assert sample["source"] in skip["reason"]
    assert "corpus/train.lst:" in run.stderr


def test_a_changed_transcript_is_another_run(speech):
    speech.train(name="run")
    path = speech.path / "corpus/train.lst"
    path.write_text(path.read_text().replace("abba céc", "abba c", 1))
    assert "data.train" in speech.train("trainer.max_steps=5", name="run", status=2).stderr


def test_plan_counts_the_parameters_that_a_run_saves(speech, plain):
    count = sum(tensor.size for tensor in plain.state().values())
    assert f"speech, {count:,} parameters" in speech.call("plan", "tiny.yaml")[0]


def test_the_digits_config_starts(speech):
    lists = "data={train: corpus/train.lst, val: corpus/test.lst}"
    run = speech.train(
        lists, "trainer={device: cpu, max_steps: 2}", "optim.sched=null", config=ROOT / "configs/digits.yaml"
    )
    assert run.column("step", "val") == [2]


@pytest.mark.long
@pytest.mark.skipif(
    "SPOKEN_DIGITS" not in os.environ, reason="set SPOKEN_DIGITS to the folder of the two lists"
)
def test_digits_reach_their_word_error_rate(workspace):
    folder = Path(os.environ["SPOKEN_DIGITS"]).resolve()
    lists = (f"data.train={folder}/train.lst", f"data.val={folder}/test.lst")
    run = workspace.train(*lists, config=ROOT / "configs/digits.yaml", timeout=3000)
    assert run.column("wer", "val")[-1] <= 5
