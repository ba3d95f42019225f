"""Times `trainer train-tokenizer` beside the tokenizers library, and compares how well each compresses."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmark.report import processor_name

DOCUMENT_LINES = 100
HELD_OUT_EVERY = 10


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def best_times(work: Callable[[], object], rounds: int) -> dict[str, float]:
    """CPU time is the fairer figure on a busy machine."""
    walls, cpus = [], []
    for _ in range(rounds):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        walls.append(time.perf_counter() - wall)
        cpus.append(cpu_seconds() - cpu)
    return {"seconds": min(walls), "cpu_seconds": min(cpus)}


def compare(
    program: Path, text: Path, vocab_size: int, threads: int, rounds: int, json_file: Path | None
) -> int:
    """Both train on the same documents, cut into words alike, and every tenth document is held out.

    The trainer's time is its whole process, files included; the library's is only the training.
    """
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    import tokenizers

    lines = text.read_text(encoding="utf-8").splitlines(keepends=True)
    documents = ["".join(lines[i : i + DOCUMENT_LINES]) for i in range(0, len(lines), DOCUMENT_LINES)]
    if len(documents) < 2:
        sys.exit(f"error: {text} needs over {DOCUMENT_LINES} lines, so that some can be held out")
    held_out = documents[::HELD_OUT_EVERY]
    del documents[::HELD_OUT_EVERY]

    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        (folder / "text.jsonl").write_text("".join(json.dumps({"text": each}) + "\n" for each in documents))
        command = [str(program), "train-tokenizer", str(folder / "text.jsonl"), f"--out={folder / 'out'}"]
        command += [f"--vocab-size={vocab_size}", f"--threads={threads}", "--force"]
        try:
            our_times = best_times(
                lambda: subprocess.run(command, check=True, capture_output=True, text=True), rounds
            )
        except subprocess.CalledProcessError as failure:
            sys.exit(failure.stderr)
        ours = tokenizers.Tokenizer.from_file(str(folder / "out/tokenizer.json"))

    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    theirs.pre_tokenizer = ours.pre_tokenizer
    their_trainer = partial(
        tokenizers.trainers.BpeTrainer,
        vocab_size=vocab_size,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    their_times = best_times(lambda: theirs.train_from_iterator(documents, their_trainer()), rounds)

    results = {"trainer": our_times, "tokenizers": their_times}
    for result, tokenizer in zip(results.values(), (ours, theirs), strict=True):
        tokens = sum(map(len, tokenizer.encode_batch_fast(held_out)))
        result["bytes_per_token"] = sum(len(document.encode()) for document in held_out) / tokens
    mebibytes = sum(len(document.encode()) for document in documents) / 2**20
    compression = our_times["bytes_per_token"] / their_times["bytes_per_token"]

    print(f"{processor_name()}, {threads} threads, tokenizers {tokenizers.__version__}")
    print(f"\n{ours.get_vocab_size():,} tokens from {mebibytes:.1f} MiB; best of {rounds}")
    for contender, result in results.items():
        print(
            f"  {contender:12}{result['seconds']:9.2f} s {result['cpu_seconds']:9.2f} s of CPU"
            f"{result['bytes_per_token']:9.4f} bytes a token"
        )
    print(
        f"  trainer runs at {their_times['seconds'] / our_times['seconds']:.2f}x the speed of tokenizers, "
        f"{their_times['cpu_seconds'] / our_times['cpu_seconds']:.2f}x by CPU time; "
        f"its tokens hold {compression - 1:+.2%} bytes"
    )
    if json_file:
        figures = {"hardware": processor_name(), "threads": threads, "version": tokenizers.__version__}
        figures |= {"mebibytes": mebibytes, "vocab_size": vocab_size, **results}
        json_file.write_text(json.dumps(figures, indent=2) + "\n")
    return 0 if compression >= 0.99 else 1
