"""Runs everything that needs a GPU, past any failure, and writes one JSON result.

In a checkout it builds the trainer first. With --bundle it packs all that the check needs instead.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from gpu_check import host
from gpu_check.bundle import write_bundle
from gpu_check.layout import BUILT_TRAINER, IN_CHECKOUT, LAUNCHER, ROOT
from gpu_check.session import OUTPUT_ERRORS, CheckError, NotApplicableError, Session, Setup
from gpu_check.stages import DEVICE, PARTS, STAGES, Stage

LOG_TAIL_LINES = 60


@dataclass(frozen=True)
class Result:
    name: str
    status: str  # passed, failed or skipped
    seconds: float
    summary: str
    figures: dict[str, object]
    log_tail: list[str]

    def row(self) -> str:
        return f"{self.name:<10} {self.status:<8}{self.seconds:6.1f} s  {self.summary}"


def parse_arguments() -> argparse.Namespace:
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    add = parser.add_argument
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--only", type=lambda text: text.split(","), default=names, help=f"stages, of {','.join(names)}")
    choice(
        "--part",
        type=int,
        choices=range(1, len(PARTS) + 1),
        help="one part, of under eight minutes: "
        + "; ".join(f"{n} {' '.join(stage.name for stage in part)}" for n, part in enumerate(PARTS, 1)),
    )
    add("--out", type=Path, default=Path("gpu-check.json"), help="the result (default: %(default)s)")
    add("--compile", action="store_true", help="also benchmark torch.compile, which takes minutes")
    add("--trainer", type=Path, help="use this program, and build nothing")
    add("--gpus", type=int, help="how many GPUs there are (default: ask nvidia-smi)")
    add("--bundle", type=Path, metavar="OUT.tar.gz", help="write a bundle; .tar.xz is smaller and slower")
    add("--archs", help="compute capabilities to build for, such as 80,90 (default: this host's, or 90)")
    args = parser.parse_args()
    if unknown := [name for name in args.only if name not in names]:
        parser.error(f"unknown stage '{unknown[0]}'; choose from {','.join(names)}")
    if not args.bundle and (args.out.is_dir() or not args.out.parent.is_dir()):
        parser.error(f"--out: {args.out} must be a file in a folder that exists")
    if args.part:
        args.only = [stage.name for stage in PARTS[args.part - 1]]
    if args.bundle and not (IN_CHECKOUT and args.bundle.name.endswith((".tar.gz", ".tar.xz"))):
        parser.error("--bundle needs a checkout, and a name that ends in .tar.gz or .tar.xz")
    return args


def find_trainer(archs: str | None) -> Path:
    if not IN_CHECKOUT:
        return ROOT / LAUNCHER
    flags = [f"--//tools/rules:cuda_archs={archs}"] if archs else []
    if subprocess.run([ROOT / "tools/build", *flags], check=False).returncode != 0:
        raise CheckError("the trainer did not build")
    return BUILT_TRAINER


def run_stage(stage: Stage, setup: Setup) -> Result:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(setup, Path(scratch), start + stage.seconds)
        try:
            status, summary = "passed", stage.body(session)
        except NotApplicableError as reason:
            status, summary = "skipped", str(reason)
        except CheckError as error:
            status, summary = "failed", str(error)
        except OUTPUT_ERRORS as error:
            status, summary = "failed", f"{type(error).__name__}: {error}"
    seconds = round(time.monotonic() - start, 1)
    return Result(stage.name, status, seconds, summary, session.figures, session.log[-LOG_TAIL_LINES:])


def earlier_results(out: Path, description: dict[str, object]) -> dict[str, Result] | None:
    """Those of other stages, or None if the file is not a result of this program on this kind of GPU."""
    if not out.exists():
        return {}
    with contextlib.suppress(ValueError, LookupError, TypeError):
        report = json.loads(out.read_text())
        if all(report[key] == description[key] for key in ("cards", "trainer")):
            return {stage["name"]: Result(**stage) for stage in report["stages"]}
    return None


def check(setup: Setup, names: list[str], out: Path, is_part: bool) -> bool:
    description = host.describe(setup.trainer)
    earlier = earlier_results(out, description)
    if earlier is None and is_part:
        raise CheckError(
            f"{out} is not a result of this program on this GPU; remove it, or name another --out"
        )
    stages = [DEVICE, *(stage for stage in STAGES if stage.name in names)]
    results = {name: result for name, result in (earlier or {}).items() if name not in names}
    passed = False
    for stage in stages:
        print(f"Running {stage.name}", flush=True)
        results[stage.name] = result = run_stage(stage, setup)
        if result.status == "failed":
            print("\n".join(result.log_tail[-10:]), flush=True)
        passed = stage is stages[-1] and all(results[each.name].status != "failed" for each in stages)
        # Written after every stage, so that a check that is cut short leaves what it has.
        report = {
            "passed": passed and all(each.status != "failed" for each in results.values()),
            "not_run": [each.name for each in STAGES if each.name not in results],
            **description,
            "stages": [asdict(each) for each in results.values()],
        }
        out.write_text(json.dumps(report, indent=1) + "\n")
        if results[DEVICE.name].status == "failed":
            break
    rows = (results[stage.name].row() for stage in stages if stage.name in results)
    print("", *rows, f"{'Passed' if passed else 'FAILED'}; see {out}", sep="\n")
    return passed


def main() -> int:
    args = parse_arguments()
    try:
        trainer = args.trainer.absolute() if args.trainer else find_trainer(args.archs)
        if args.bundle:
            write_bundle(trainer, args.bundle)
            return 0
        setup = Setup(trainer, args.gpus or max(host.visible_gpus(), 1), args.compile, host.capability())
        return 0 if check(setup, args.only, args.out, is_part=bool(args.part)) else 1
    except (CheckError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
