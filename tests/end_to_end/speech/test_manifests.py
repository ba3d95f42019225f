"""NeMo's manifests, held to the list files that name the same audio."""

import json
import random
import re

import numpy as np
import pytest

from support.harness import outcome
from support.speech_corpus import RATE, read_list, read_wav, write_flac, write_wav


@pytest.fixture(scope="module")
def plain(shared_speech):
    return shared_speech.train(name="plain")


def write_manifest(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def records_of(workspace, name):
    """The durations are rounded down, as many tools write them."""
    return [
        {"audio_filepath": f"audio/{path.name}", "duration": read_wav(path).size // 80 / 100, "text": text}
        for path, text in read_list(workspace.path / f"corpus/{name}.lst")
    ]


def test_a_manifest_trains_and_validates_as_its_list_does(speech, plain):
    for name in ("train", "test"):
        write_manifest(speech.path / f"corpus/{name}.json", records_of(speech, name))
    run = speech.train("data={train: corpus/train.json, val: corpus/test.json}")
    assert outcome(run) == outcome(plain)
    assert run.column("wer", "val") == plain.column("wer", "val")
    assert run.manifest()["data"] == plain.manifest()["data"]
    assert "listed duration" not in run.stdout


def test_other_spellings_and_places_and_a_folder_of_manifests(speech, plain):
    records = records_of(speech, "train")
    for number, record in enumerate(records):
        start = ["../corpus", "corpus", "~/corpus", f"{speech.path}/corpus"][number % 4]
        record["audio_filename" if number % 2 else "audio_filepath"] = (
            f"{start}/{record.pop('audio_filepath')}"
        )
        record |= {"lang": "xx", "offset": None, "duration": [None, 0, 99][number % 3]}
    records[0]["text"] = " abba \t céc\n"
    records[2]["normalized_text"] = records[2].pop("text")
    (speech.path / "words.txt").write_text(records[3].pop("text") + "\n")
    records[3]["text_filepath"] = "words.txt"
    write_manifest(speech.path / "manifests/a.json", records[:9])
    write_manifest(speech.path / "manifests/b.json", records[9:])
    first = speech.path / "manifests/a.json"
    first.write_bytes(b"\xef\xbb\xbf\r\n" + first.read_bytes().replace(b"\n", b"\r\n"))
    run = speech.train("data.train=manifests", env={"HOME": str(speech.path)})
    assert outcome(run) == outcome(plain)
    assert "7 not of their listed duration" in run.stdout


@pytest.mark.parametrize(
    ("file", "check"), [("all.wav", "decode"), ("all.flac", "headers"), ("piped.flac", "decode")]
)
def test_offsets_cut_the_utterances_out_of_one_recording(speech, plain, file, check):
    parts, records = [], []
    for path, text in read_list(speech.path / "corpus/train.lst"):
        offset, samples = sum(part.size for part in parts), read_wav(path)
        records.append(
            {"audio_filepath": file, "offset": offset / RATE, "duration": samples.size / RATE, "text": text}
        )
        parts += [samples, np.full(37, 9000, np.int16)]
    del records[0]["offset"], records[-1]["duration"]
    audio = np.concatenate(parts[:-1])
    if file.endswith(".wav"):
        write_wav(speech.path / file, audio)
    else:
        write_flac(speech.path / file, audio, states_length=file == "all.flac")
    write_manifest(speech.path / "train.jsonl", records)
    assert outcome(speech.train("data.train=train.jsonl", f"speech.check_audio={check}")) == outcome(plain)


def test_bad_lines_are_refused_with_file_line_and_cause_or_skipped(speech, plain):
    good = {"audio_filepath": "audio/train-0.wav", "text": "ab"}
    bad = [
        ('{"audio_filepath": ', "not valid JSON"),
        ("a audio/train-0.wav 100 ab", "not valid JSON"),
        ('{"audio": "a.wav"}', 'an object such as {"audio_filepath"'),
        (json.dumps({"audio_filepath": "audio/train-0.wav"}), 'it has no "text"'),
        (json.dumps(good | {"audio_filepath": ["a.wav", "b.wav"]}), '"audio_filepath" must be a string'),
        (json.dumps(good | {"audio_filepath": "absent.wav"}), "corpus/absent.wav cannot be read"),
        (json.dumps(good | {"duration": "1.0"}), "must be a number of seconds"),
        (json.dumps(good | {"offset": -1}), "must be a number of seconds"),
        (json.dumps(good | {"offset": 60}), "the offset and the duration reach 60 s"),
        (json.dumps(good | {"offset": 0.5, "duration": 2}), "the offset and the duration reach 2.5 s"),
    ]
    path = speech.path / "corpus/train.json"
    write_manifest(path, records_of(speech, "train"))
    path.write_text(path.read_text() + "".join(line + "\n" for line, _ in bad))
    lines = speech.refusal("data.train=corpus/train.json").splitlines()[1:]
    for number, (_, cause) in enumerate(bad):
        assert f"corpus/train.json:{24 + number}:" in lines[number] and cause in lines[number]
    assert outcome(speech.train("data={train: corpus/train.json, skip_bad_records: true}")) == outcome(plain)

    for indent in (None, 2):
        path.write_text(json.dumps([good], indent=indent))
        assert "one whole JSON object on each line" in speech.refusal("data.train=corpus/train.json")


def test_any_damage_to_a_line_gives_a_sample_or_a_counted_fault(speech):
    generator = random.Random(0)
    good = json.dumps({"audio_filepath": "audio/train-0.wav", "offset": 0.01, "duration": 0.5, "text": "ab"})
    lines = [good]
    for _ in range(300):
        first = generator.randrange(len(good))
        inserted = generator.choice(["", "9", "e9", "-", '"', "[", "}", "null", "\\u0000", "\\ud800", "."])
        lines.append(good[:first] + inserted + good[first + generator.randrange(3) :])
    (speech.path / "corpus/damaged.json").write_text("\n".join(lines))
    stdout = speech.train("data={train: corpus/damaged.json, val: null, skip_bad_records: true}").stdout
    sound, skipped = map(int, re.search(r"set train: (\d+) utterances.*; (\d+) bad samples", stdout).groups())
    assert sound + skipped == len(lines) and min(sound, skipped) > 20
