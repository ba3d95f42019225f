"""Writers and readers of data files, and the samples that `trainer data` finds in them."""

import json
import struct

import numpy as np

from support.harness import last_of_each_key

# These overrides take the tokenizer that `tokenizer_zoo.install` wrote, and keep the cache in the workspace.
CACHED = ["data.cache_dir=cache", "data.tokenizer=tok"]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def llmc_shard(tokens, magic=20240520, version=1, dtype="uint16"):
    header = np.zeros(256, dtype=np.int32)
    header[:3] = magic, version, len(tokens)
    return header.tobytes() + np.asarray(tokens, dtype=dtype).tobytes()


TYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 8: "u2"}


def read_megatron(prefix):
    """Returns the documents of a .bin and .idx pair, each of which must be one sequence."""
    index = prefix.with_name(prefix.name + ".idx").read_bytes()
    magic, version, code, count, boundaries = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, len(index)) == (b"MMIDIDX\0\0", 1, 34 + 12 * count + 8 * boundaries)
    tokens = np.fromfile(prefix.with_name(prefix.name + ".bin"), TYPES[code])
    lengths = np.frombuffer(index, "i4", count, 34)
    starts = np.frombuffer(index, "i8", count, 34 + 4 * count) // tokens.itemsize
    assert np.frombuffer(index, "i8", boundaries, 34 + 12 * count).tolist() == list(range(count + 1))
    assert lengths.sum() == len(tokens)
    return [tokens[start : start + length].tolist() for start, length in zip(starts, lengths, strict=True)]


def write_megatron(prefix, sequences, code=8, boundaries=None):
    tokens = np.concatenate([np.array(sequence, TYPES[code]) for sequence in sequences])
    lengths = np.array([len(sequence) for sequence in sequences], "i4")
    offsets = (np.cumsum(lengths, dtype="i8") - lengths) * tokens.itemsize
    boundaries = np.array(boundaries or range(len(sequences) + 1), "i8")
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, len(lengths), len(boundaries))
    tokens.tofile(prefix.with_name(prefix.name + ".bin"))
    prefix.with_name(prefix.name + ".idx").write_bytes(
        header + lengths.tobytes() + offsets.tobytes() + boundaries.tobytes()
    )


def samples(workspace, *arguments):
    """Returns the samples that `trainer data` shows. They are in order unless the arguments shuffle."""
    defaults = ["data.cache_dir=cache", "data.shuffle=false"]
    stdout, _ = workspace.call("data", "tiny.yaml", *last_of_each_key(*defaults, *arguments), "--json")
    return [json.loads(line) for line in stdout.split("\n") if line]


def one_epoch(workspace, *arguments):
    return samples(workspace, "trainer.max_epochs=1", "trainer.global_batch_size=10000", *arguments)
