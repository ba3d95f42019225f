"""Plans and runs GPT-2 124M in several layouts, and compares memory and traffic. It takes 10 GiB."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MIB = 2**20
CONFIG = {
    "trainer": {"device": "cpu", "threads": 1, "max_steps": 1, "global_batch_size": 4, "micro_batch_size": 1},
    "model": {"num_layers": 12, "hidden_size": 768, "num_attention_heads": 12, "vocab_size": 50257},
    "data": {"train": {"path": "tokens.bin", "format": "uint16"}, "seq_length": 32},
    "optim": {"name": "adamw", "lr": 1e-4},
    "checkpoint": {"at_end": False, "buffer_mb": 1},
}
PERSISTENT = ("weights", "gradients", "optimizer")
PASSING = ("gathered weights", "gradients in transit")


@dataclass
class Outcome:
    plan: dict[str, Any]
    train: dict[str, Any]
    end: dict[str, Any]

    def planned(self, *purposes: str, place: str = "device") -> int:
        memory = self.plan["stages"][0]["memory"]
        return sum(memory[purpose][place] for purpose in purposes if purpose in memory)

    @property
    def arenas(self) -> int:
        total = self.plan["stages"][0]["total"]
        return int(total["device"] + total["host"])


@dataclass
class Bench:
    trainer: Path
    folder: Path
    runs: int = 0

    def run(self, *overrides: str, cap: int | None = None) -> Outcome:
        def limit() -> None:
            if cap:
                resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

        self.runs += 1
        arguments = ["config.yaml", *overrides, f"run.dir=run-{self.runs}"]
        plan = subprocess.check_output([self.trainer, "plan", "--json", *arguments], cwd=self.folder)
        subprocess.check_output([self.trainer, "train", *arguments], cwd=self.folder, preexec_fn=limit)
        lines = (self.folder / f"run-{self.runs}/metrics.jsonl").read_text().splitlines()
        last = {record["event"]: record for record in map(json.loads, lines)}
        return Outcome(json.loads(plan), last["train"], last["end"])


def mib(count: float) -> str:
    return f"{count / MIB:,.0f}"


def zero_stages(bench: Bench) -> None:
    print("Rank 0 of 4, fp32, in MiB. The plan is the arenas and the estimated reserve.")
    print(
        f"{'ZeRO stage':<22}{'persistent':>11}{'of stage 0':>11}"
        f"{'passing':>9}{'plan':>7}{'resident':>9}{'ratio':>7}"
    )
    whole = 0
    for stage, layers in [(0, 12), (1, 12), (2, 12), (3, 12), (3, 24)]:
        outcome = bench.run("trainer.devices=4", f"parallel.zero_stage={stage}", f"model.num_layers={layers}")
        persistent = outcome.planned(*PERSISTENT)
        whole = whole or persistent
        planned = outcome.arenas + outcome.plan["estimated_reserve_bytes"]
        resident = outcome.end["peak_resident_bytes"]
        share = f"{persistent / whole:.1%}" if layers == 12 else ""
        print(
            f"{f'{stage}, {layers} layers':<22}{mib(persistent):>11}{share:>11}"
            f"{mib(outcome.planned(*PASSING)):>9}"
            f"{mib(planned):>7}{mib(resident):>9}{planned / resident:>7.2f}"
        )


def capped(bench: Bench) -> None:
    cap = 1300 * MIB
    offload = ("parallel.offload=nvme", "parallel.offload_dir=swap", "trainer.global_batch_size=1")
    outcome = bench.run(*offload, "trainer.precision=bf16", cap=cap)
    print(
        f"\nnvme, bf16, one rank under a cap of {mib(cap)} MiB (RLIMIT_DATA): "
        f"{mib(outcome.planned('optimizer', place='disk'))} MiB of optimizer state on disk, "
        f"{mib(outcome.end['peak_resident_bytes'])} MiB resident, loss {outcome.train['loss']:.3f}"
    )


def traffic(bench: Bench) -> None:
    mesh = ("trainer.devices=8", "parallel.tensor=2", "parallel.pipeline=2", "parallel.zero_stage=2")
    outcome = bench.run(*mesh)
    print("\nBytes that rank 0 sends in a step, on data 2 x pipeline 2 x tensor 2 at ZeRO stage 2")
    for axis, planned in outcome.plan["stages"][0]["sent_bytes"].items():
        print(f"{axis:<10}planned {planned:>13,}   counted {outcome.train[f'sent_{axis}_bytes']:>13,}")


def pipeline(bench: Bench) -> None:
    print("\nStage 0 of 2, in MiB")
    for count in (8, 32):
        outcome = bench.run("trainer.devices=2", "parallel.pipeline=2", f"trainer.global_batch_size={count}")
        print(
            f"{count:>3} micro-batches: activations {outcome.planned('activations') / MIB:.1f}, "
            f"device peak {mib(outcome.end['peak_device_bytes'])}, "
            f"resident {mib(outcome.end['peak_resident_bytes'])}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench-layouts", description=__doc__)
    parser.add_argument("--trainer", type=Path, metavar="PATH", help="run this binary, and skip the build")
    trainer = parser.parse_args().trainer
    if not trainer:
        subprocess.run([ROOT / "tools/build"], stdout=sys.stderr, check=True)
    with tempfile.TemporaryDirectory() as name:
        bench = Bench((trainer or ROOT / "bazel-bin/trainer/trainer").resolve(), Path(name))
        (bench.folder / "config.yaml").write_text(json.dumps(CONFIG))
        (bench.folder / "tokens.bin").write_bytes(bytes(value % 128 for value in os.urandom(8192)))
        for part in (zero_stages, capped, traffic, pipeline):
            part(bench)


if __name__ == "__main__":
    main()
