"""Writes trainer-VERSION-cpu.tar.gz, and trainer-VERSION-cuda.tar.gz where there is a CUDA toolkit."""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from archives.contents import Sources, output_of, stage
from gpu_check.layout import ROOT

OLDEST_ARCHITECTURE = 80


def architectures(toolkit: Path) -> str:
    """Lists the first architecture of each GPU generation, whose code runs on that whole generation."""
    known = sorted(
        map(int, re.findall(r"^sm_(\d+)$", output_of(toolkit / "bin/nvcc", "--list-gpu-code"), re.M))
    )
    firsts = {code // 10: code for code in reversed(known) if code >= OLDEST_ARCHITECTURE}
    return ",".join(map(str, sorted(firsts.values())))


def build(toolkit: Path | None, archs: str | None) -> Path:
    """Builds a target of its own, so that bazel-bin/trainer/trainer stays as it was built."""
    flags = [f"--//tools/rules:cuda_archs={archs or architectures(toolkit)}"] if toolkit else []
    subprocess.run(
        [
            ROOT / "tools/bazel",
            "build",
            "--workspace_status_command=tools/workspace-status",
            *flags,
            "//trainer:packaged",
        ],
        env=os.environ | {"TRAINER_CUDA": str(toolkit or "off")},
        stdout=sys.stderr,
        check=True,
    )
    return ROOT / "bazel-bin/trainer/packaged"


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def write_archive(program: Path, sources: Sources, folder: Path) -> Path:
    version = output_of(program, "--version").split()[1]
    name = f"trainer-{version}-{'cuda' if sources.toolkit else 'cpu'}"
    archive = folder / f"{name}.tar.gz"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        staged, unfinished = Path(scratch, name), Path(scratch, archive.name)
        stage(program, sources, staged)
        with tarfile.open(unfinished, "w:gz", compresslevel=4) as tar:
            tar.add(staged, name, filter=anonymous)
        unfinished.replace(archive)
    return archive


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/package", description=__doc__, epilog="Example: tools/package dist"
    )
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    parser.add_argument("--only", choices=["cpu", "cuda"], help="write just this archive")
    parser.add_argument(
        "--archs", help="GPUs to compile for, such as 80,90; by default 80 to the toolkit's newest"
    )
    for supplied in ("--environment", "--toolkit", "--frontend"):
        parser.add_argument(supplied, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.archs and not re.fullmatch(r"\d+(,\d+)*", args.archs):
        parser.error(f"--archs must be compute capabilities such as 80,90, not {args.archs}")
    if args.only == "cuda" and not args.toolkit:
        parser.error("no CUDA 13 toolkit with cuDNN and NCCL is in use; TRAINER_CUDA=conda installs one")
    try:
        args.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {args.folder}: {error.strerror}")

    wanted = [Sources(Path(args.environment))] if args.only != "cuda" else []
    if args.only != "cpu" and args.toolkit:
        wanted.append(Sources(Path(args.environment), Path(args.toolkit), Path(args.frontend)))
    elif args.only is None:
        print("No CUDA toolkit is in use, so there will be no CUDA archive.", file=sys.stderr)
    try:
        for sources in wanted:
            archive = write_archive(build(sources.toolkit, args.archs), sources, args.folder)
            print(f"{archive}: {archive.stat().st_size / 2**20:.0f} MiB")
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


sys.exit(main())
