"""Times `trainer tokenize` beside the tokenizers library, on the same documents and threads.

The trainer reads the documents as JSONL and as Parquet, and each again at a quarter of the size,
which shows whether its memory grows with the file.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmark.report import processor_name

DOCUMENT_LINES = 100
BATCH_DOCUMENTS = 1000
REPEATS = 3
CONTAINERS = ("jsonl", "parquet")
# A child's peak memory starts at its parent's, so a small process starts the trainer and measures it.
MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mebibytes: float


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


def write_documents(documents: list[str], stem: Path) -> None:
    import pyarrow.parquet  # type: ignore[import-untyped]

    stem.with_suffix(".jsonl").write_text("".join(json.dumps({"text": each}) + "\n" for each in documents))
    # A dictionary would store the copies of a text only once, which real data does not allow.
    pyarrow.parquet.write_table(
        pyarrow.table({"text": documents}), stem.with_suffix(".parquet"), use_dictionary=False
    )


def cost_of(command: list[str], file: Path) -> Cost:
    arguments = [*command, f"--out={file}", str(file)]
    result = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *arguments], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return Cost(*map(float, result.stdout.splitlines()[-1].split()))


def best_costs(command: list[str], stem: Path) -> dict[str, Cost]:
    """The containers take turns, so that a busy spell of the machine does not fall on one alone."""
    rounds = [
        {name: cost_of(command, stem.with_suffix(f".{name}")) for name in CONTAINERS} for _ in range(REPEATS)
    ]
    return {
        name: Cost(
            min(costs[name].seconds for costs in rounds),
            min(costs[name].cpu_seconds for costs in rounds),
            max(costs[name].peak_mebibytes for costs in rounds),
        )
        for name in CONTAINERS
    }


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
        write_documents(documents, folder / "whole")
        write_documents(documents[: max(1, len(documents) // 4)], folder / "quarter")
        command = [str(program), "tokenize", f"--tokenizer={path}", f"--threads={threads}"]
        costs = best_costs(command, folder / "whole")
        quarters = {each: cost_of(command, folder / f"quarter.{each}") for each in CONTAINERS}
        theirs = best_seconds(lambda: sum(len(library.encode_batch_fast(batch)) for batch in batches))
        stored = (folder / "whole.jsonl.bin").read_bytes()
        agree = stored == (folder / "whole.parquet.bin").read_bytes()
        ids = array("H" if library.get_vocab_size() < 65500 else "i", stored)
        lengths = array("i", (folder / "whole.jsonl.idx").read_bytes()[34 : 34 + 4 * len(documents)])

    ours = costs["jsonl"].seconds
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
        "containers": {
            each: asdict(costs[each]) | {"quarter_peak_mebibytes": quarters[each].peak_mebibytes}
            for each in CONTAINERS
        },
    }
    print(f"{processor_name()}, {threads} threads, tokenizers {tokenizers.__version__}")
    print(f"\n{tokenizer}: {mebibytes:.1f} MiB in {len(documents):,} documents; best of {REPEATS}")

    def speed(contender: str, seconds: float) -> str:
        return f"  {contender:17}{mebibytes / seconds:10.1f} MiB/s {len(ids) / seconds:14,.0f} tokens/s"

    for each, cost in costs.items():
        print(
            f"{speed(f'trainer, {each}', cost.seconds)}; {cost.cpu_seconds:.2f} s of CPU; "
            f"{cost.peak_mebibytes:.0f} MiB at most, and {quarters[each].peak_mebibytes:.0f} for a quarter"
        )
    print(speed("tokenizers", theirs))
    print(
        f"  Parquet runs at {ours / costs['parquet'].seconds:.2f}x the speed of JSONL, "
        f"and at {costs['jsonl'].cpu_seconds / costs['parquet'].cpu_seconds:.2f}x by CPU time"
    )
    print(
        f"  trainer runs at {theirs / ours:.2f}x the speed of tokenizers; "
        f"the ids {'agree' if agree else 'DIFFER'}"
    )
    if json_file:
        json_file.write_text(json.dumps(figures, indent=2) + "\n")
    return 0 if agree else 1
