"""Packs the trainer, with what it needs beyond glibc and CUDA, for a host with no Bazel and no network."""

import re
import shutil
import struct
import subprocess
import tarfile
import tempfile
from pathlib import Path

from gpu_check.layout import LAUNCHER, LIBRARIES, PROGRAM, ROOT
from gpu_check.session import CheckError

FOLDER_NAME = "trainer-gpu-check"
MAX_BYTES = 50 << 20
# The last three are the text that configs/ci-smoke.yaml trains on.
CHECKOUT_FILES = (
    "configs/*",
    "tools/bench",
    "tools/benchmark/*.py",
    "tools/gpu-check",
    "tools/gpu_check/*.py",
    "*.md",
    "docs/*.md",
    "core/*",
)
# Opened by name at run time, so ldd does not list them. CPU ranks on one host need no others.
MODULES = (
    "libucc.so.1",
    "ucc/libucc_cl_basic.so",
    "ucc/libucc_ec_cpu.so",
    "ucc/libucc_mc_cpu.so",
    "ucc/libucc_tl_self.so",
    "ucc/libucc_tl_ucp.so",
)
CUDA_LIBRARY = re.compile(r"lib(cublas|cuda|cudnn|nccl|nvrtc)")


def linked_libraries(binary: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)}


def environment_libraries(trainer: Path) -> dict[str, Path]:
    """What the trainer loads from the build environment, by its name within the bundle's library folder."""
    linked = linked_libraries(trainer)
    folder = linked["libstdc++.so.6"].parent.resolve()
    modules = {name: folder / name for name in MODULES}
    for module in modules.values():
        linked = linked_libraries(module) | linked
    return modules | {
        name: path
        for name, path in linked.items()
        if path.parent.resolve() == folder and not CUDA_LIBRARY.match(name)
    }


def place(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def place_stripped(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-unneeded", "-o", destination, source], check=True)


def yield_to_library_path(binary: Path) -> None:
    """Turns the program's RPATH, which names the build environment, into a RUNPATH, which comes later."""
    dynamic, rpath, runpath = 2, 15, 29
    image = bytearray(binary.read_bytes())
    table, _, _, _, entry_size, entries = struct.unpack_from("<QQIHHH", image, 32)
    for header in range(table, table + entries * entry_size, entry_size):
        kind, _, start, _, _, size = struct.unpack_from("<IIQQQQ", image, header)
        for entry in range(start, start + size, 16) if kind == dynamic else ():
            if struct.unpack_from("<Q", image, entry) == (rpath,):
                struct.pack_into("<Q", image, entry, runpath)
    binary.chmod(0o755)
    binary.write_bytes(image)


def write_bundle(trainer: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch)
        place_stripped(trainer, staged / PROGRAM)
        yield_to_library_path(staged / PROGRAM)
        place(ROOT / "tools/gpu_check/launcher.sh", staged / LAUNCHER)
        for name, path in environment_libraries(trainer).items():
            place_stripped(path, staged / LIBRARIES / name)
        for pattern in CHECKOUT_FILES:
            for path in filter(Path.is_file, ROOT.glob(pattern)):
                place(path, staged / path.relative_to(ROOT))
        # Light compression fits the limit, and takes seconds.
        xz = archive.suffix == ".xz"
        with (
            tarfile.open(archive, "w:xz", preset=0)
            if xz
            else tarfile.open(archive, "w:gz", compresslevel=2) as tar
        ):
            tar.add(staged, FOLDER_NAME)
    size = archive.stat().st_size
    if size > MAX_BYTES:
        raise CheckError(
            f"{archive} takes {size >> 20} MiB, over {MAX_BYTES >> 20}; name it .tar.xz or give fewer --archs"
        )
    print(f"{archive}: {size / 2**20:.1f} MiB. Unpack it on a GPU host and run {FOLDER_NAME}/tools/gpu-check")
