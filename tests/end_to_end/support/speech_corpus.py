"""A small corpus in which each letter is a tone, and audio writers of our own."""

import wave

import numpy as np

RATE = 8000
TONES = {"a": 400, "b": 900, "c": 1500, "é": 2300}
WORDS = ["ab", "abba", "c", "céc", "baé"]

CONFIG = """\
trainer: {device: cpu, threads: 1, max_steps: 4, global_batch_size: 5}
model: {arch: speech, num_layers: 2, hidden_size: 32, num_attention_heads: 2}
speech: {sample_rate: 8000, mel_bins: 12, conv_kernel: 5, conv_stride: 3}
data: {train: corpus/train.lst, val: corpus/test.lst}
optim: {name: adamw, lr: 3e-3}
"""


def speak(transcript, seed=0):
    """Returns 16-bit samples: a tone of 60 ms and a gap for each letter, between uneven silences."""
    random = np.random.default_rng(seed)
    time = np.arange(480) / RATE
    parts = [np.zeros(random.integers(250, 900))]
    for letter in transcript:
        parts += [np.sin(2 * np.pi * TONES.get(letter, 0) * time), np.zeros(240)]
    audio = np.concatenate([*parts, np.zeros(random.integers(250, 600))])
    return (8000 * audio + random.normal(0, 60, audio.size)).astype(np.int16)


def write_wav(path, samples, rate=RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def crc(data, bits, polynomial):
    value = 0
    for byte in data:
        value ^= byte << (bits - 8)
        for _ in range(8):
            value = (value << 1) ^ (polynomial if value >> (bits - 1) else 0)
    return value.to_bytes(bits // 8, "big")


def write_flac(path, samples, states_length=True):
    """Writes mono FLAC in uncompressed frames of 256 samples."""
    stream = RATE << 44 | 15 << 36 | (samples.size if states_length else 0)
    data = b"fLaC\x80\0\0\x22\1\0\1\0" + bytes(6) + stream.to_bytes(8, "big") + bytes(16)
    for number, first in enumerate(range(0, samples.size, 256)):
        block = samples[first : first + 256]
        frame = b"\xff\xf8\x60\x08" + chr(number).encode() + bytes([block.size - 1])
        frame += crc(frame, 8, 0x107) + b"\2" + block.astype(">i2").tobytes()
        data += frame + crc(frame, 16, 0x18005)
    path.write_bytes(data)


def write_list(folder, name, transcripts, seed=0):
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    lines = []
    for number, transcript in enumerate(transcripts):
        samples = speak(transcript, seed + number)
        write_wav(folder / f"audio/{name}-{number}.wav", samples)
        lines.append(f"{name}-{number} audio/{name}-{number}.wav {samples.size / 8:.1f} {transcript}\n")
    (folder / f"{name}.lst").write_text("".join(lines))


def read_list(path):
    """The audio file and the transcript of each line."""
    lines = [line.split() for line in path.read_text().splitlines()]
    return [(path.parent / fields[1], " ".join(fields[3:])) for fields in lines]


def add_speech(workspace):
    """Writes a corpus and a speech tiny.yaml. Transcripts have up to two words, with repeated letters."""
    random = np.random.default_rng(0)
    for name, count, seed in [("train", 23, 0), ("test", 7, 100)]:
        drawn = [" ".join(random.choice(WORDS, 1 + number % 2)) for number in range(count - 2)]
        write_list(workspace.path / "corpus", name, ["abba céc", "", *drawn], seed)
    (workspace.path / "tiny.yaml").write_text(CONFIG)
    return workspace
