"""Times `trainer tokenize` beside the tokenizers library, on the same documents and threads."""

import json
import os
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable
from pathlib import Path

from benchmark.report import processor_name

DOCUMENT_LINES = 100
BATCH_DOCUMENTS = 1000
REPEATS = 3


def find_tokenizer(name: str) -> Path:
    if Path(name).exists():
        return Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        sys.exit(f"error: --tokenizer {name} is no file or folder, and cannot be downloaded: {error}")


def best_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(REPEATS))


def compare(
    program: Path, tokenizer: str, text: Path, copies: int, threads: int, json_file: Path | None
) -> int:
    """The trainer's time is its whole process, files included; the library's is only the encoding."""
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    import tokenizers

    path = find_tokenizer(tokenizer)
    library = tokenizers.Tokenizer.from_file(str(path))
    lines = text.read_text(encoding="utf-8").splitlines(keepends=True) * copies
    documents = ["".join(lines[i : i + DOCUMENT_LINES]) for i in range(0, len(lines), DOCUMENT_LINES)]
    batches = [documents[i : i + BATCH_DOCUMENTS] for i in range(0, len(documents), BATCH_DOCUMENTS)]
    mebibytes = sum(len(document.encode()) for document in documents) / 2**20

    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        (folder / "text.jsonl").write_text("".join(json.dumps({"text": each}) + "\n" for each in documents))
        command = [str(program), "tokenize", f"--tokenizer={path}", f"--threads={threads}"]
        command += [f"--out={folder / 'ids'}", str(folder / "text.jsonl")]
        try:
            ours = best_seconds(lambda: subprocess.run(command, check=True, capture_output=True, text=True))
        except subprocess.CalledProcessError as failure:
            sys.exit(failure.stderr)
        theirs = best_seconds(lambda: sum(len(library.encode_batch_fast(batch)) for batch in batches))
        ids = array("H" if library.get_vocab_size() < 65500 else "i", (folder / "ids.bin").read_bytes())
        lengths = array("i", (folder / "ids.idx").read_bytes()[34 : 34 + 4 * len(documents)])

    agree = True
    start = 0
    expected = (encoding.ids for batch in batches for encoding in library.encode_batch_fast(batch))
    for length, own in zip(lengths, expected, strict=True):  # The trainer may append an end token.
        agree &= length - len(own) in (0, 1) and ids[start : start + len(own)].tolist() == own
        start += length

    figures = {
        "hardware": processor_name(),
        "threads": threads,
        "tokenizer": tokenizer,
        "tokenizers": tokenizers.__version__,
        "mebibytes": mebibytes,
        "trainer_mib_per_second": mebibytes / ours,
        "tokenizers_mib_per_second": mebibytes / theirs,
        "ratio": theirs / ours,
        "same_ids": agree,
    }
    print(f"{processor_name()}, {threads} threads, tokenizers {tokenizers.__version__}")
    print(f"\n{tokenizer}: {mebibytes:.1f} MiB in {len(documents):,} documents; best of {REPEATS}")
    for contender, seconds in [("trainer", ours), ("tokenizers", theirs)]:
        print(f"  {contender:17}{mebibytes / seconds:10.1f} MiB/s {len(ids) / seconds:14,.0f} tokens/s")
    print(
        f"  trainer runs at {theirs / ours:.2f}x the speed of tokenizers; "
        f"the ids {'agree' if agree else 'DIFFER'}"
    )
    if json_file:
        json_file.write_text(json.dumps(figures, indent=2) + "\n")
    return 0 if agree else 1
