"""Runs clang-tidy with Bazel's compile commands, and skips sources that have passed as they stand."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
EARLY_MACRO = re.compile(r"^#(define|undef) ", re.MULTILINE)
FINDING_START = re.compile(r"^(?=\S+:\d+:\d+: error: )", re.MULTILINE)
# The compiler's warnings are the build's business, and clang does not know these options of GCC's.
DROPPED_FLAGS = (
    "-W",
    "--param",
    "-munroll",
    "-mvzeroupper",
    "-fno-canonical-system-headers",
    "-frandom-seed",
    "-fstack-clash",
)
# Most sources include these, and parsing them anew would take two fifths of clang-tidy's time.
PRECOMPILED = "algorithm array chrono cmath filesystem functional map memory optional set span string vector"


@dataclass(frozen=True)
class Unit:
    source: Path
    compiler: Path
    flags: tuple[str, ...]

    @property
    def dialect(self) -> tuple[str, ...]:
        """These are the flags that must be the same wherever one precompiled header is used."""
        paths = ("-iquote", "-isystem", "-include")
        pairs = zip(("", *self.flags), self.flags, strict=False)
        return tuple(flag for before, flag in pairs if before not in paths and flag not in paths)


def bazel(*arguments: str) -> str:
    result = subprocess.run(["tools/bazel", *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}error: bazel {arguments[0]} failed, so clang-tidy has no compile commands")
    return result.stdout


def parse_command(command: list[str]) -> Unit:
    flags = []
    words = iter(command[1:])
    for word in words:
        if word in ("-c", "-o", "-MF"):
            next(words)
        elif word != "-MD" and not word.startswith(DROPPED_FLAGS):
            flags.append(word)
    return Unit(Path(command[command.index("-c") + 1]), Path(command[0]), tuple(flags))


def compile_units(bazel_flag: str) -> list[Unit]:
    query = "mnemonic(CppCompile, deps(//...))"
    options = (bazel_flag, "--//tools/rules:unity=false", "--output=jsonproto", "--noinclude_artifacts")
    graph = json.loads(bazel("aquery", *options, query))
    units = (parse_command(action["arguments"]) for action in graph["actions"])
    return list({unit.source: unit for unit in units if unit.source.parts[0] != "external"}.values())


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    return [header for header in map(Path, INCLUDE.findall(path.read_text())) if header.is_file()]


def project_files(unit: Unit) -> list[Path]:
    """Finds the source and the checkout's headers that it includes, which are all named from the root."""
    forced = [Path(unit.flags[i + 1]) for i, flag in enumerate(unit.flags) if flag == "-include"]
    files = [unit.source, *(path for path in forced if path.is_file())]
    for path in files:
        files.extend(header for header in direct_includes(path) if header not in files)
    return files


def fingerprint(unit: Unit, clang_tidy: Path) -> str:
    """The tools' paths hold the hashes of their environments, so they stand for the libraries too."""
    digest = hashlib.sha256(repr((unit, clang_tidy)).encode())
    files = project_files(unit)
    configs = {folder / ".clang-tidy" for path in files for folder in path.parents}
    for path in [Path(__file__), *sorted(filter(Path.exists, configs)), *files]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def clang_flags(unit: Unit, flags: tuple[str, ...]) -> list[str]:
    prefix = unit.compiler.parent.parent
    target = unit.compiler.name.removesuffix("-gcc")
    toolchain = [f"--target={target}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / target}/sysroot"]
    return ["-w", *toolchain, *flags]


def precompile(unit: Unit, clang_tidy: Path, folder: Path) -> Path:
    """Returns the standard headers, precompiled for all units of this one's dialect."""
    header = Path(tempfile.mkdtemp(dir=folder)) / "standard.h"
    header.write_text("".join(f"#include <{name}>\n" for name in PRECOMPILED.split()))
    [clang] = clang_tidy.parent.glob("clang++-*")
    result = header.with_suffix(".pch")
    options = [*clang_flags(unit, unit.dialect), "-xc++-header", "-fpch-instantiate-templates"]
    subprocess.run([clang, *options, header, "-o", result], check=True)
    return result


def tidy_command(unit: Unit, clang_tidy: Path, output_base: str, precompiled: Path) -> list[str]:
    flags = tuple(f"{output_base}/{flag}" if flag.startswith("external/") else flag for flag in unit.flags)
    options = ["-xc++", *clang_flags(unit, flags)]
    # A macro that a source sets before its first include must reach the standard headers.
    if not EARLY_MACRO.search(unit.source.read_text().partition("#include")[0]):
        options += ["-include-pch", str(precompiled)]
    return [str(clang_tidy), "--quiet", str(unit.source), "--", *options]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--bazel-flag", required=True)
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked through their sources")
    args = parser.parse_args()

    units = [unit for unit in compile_units(args.bazel_flag) if unit.source in args.files]
    output_base = bazel("info", "output_base").strip()
    args.cache.mkdir(parents=True, exist_ok=True)

    stamps = {unit: args.cache / fingerprint(unit, args.clang_tidy) for unit in units}
    units = [unit for unit in units if not stamps[unit].exists()]

    def findings(unit: Unit) -> list[str]:
        command = tidy_command(unit, args.clang_tidy, output_base, headers[unit.dialect].result())
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            stamps[unit].touch()
            return []
        return FINDING_START.split(result.stdout or f"{unit.source}: clang-tidy failed\n{result.stderr}")

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        headers = {
            dialect: pool.submit(precompile, unit, args.clang_tidy, Path(folder))
            for dialect, unit in {unit.dialect: unit for unit in units}.items()
        }
        # A finding in a header comes once from each source that includes it.
        unique = dict.fromkeys(finding for found in pool.map(findings, units) for finding in found)
    print("".join(unique), end="")
    return 1 if unique else 0


if __name__ == "__main__":
    sys.exit(main())
