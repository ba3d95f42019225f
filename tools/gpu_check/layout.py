"""Where the trainer and its libraries are, in a checkout or in an unpacked bundle.

Run as a script, it prints the library path of a bundle's trainer.
"""

import importlib.util
import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IN_CHECKOUT = (ROOT / "WORKSPACE").exists()
BUILT_TRAINER = ROOT / "bazel-bin/trainer/trainer"

# Within a bundle.
LAUNCHER = Path("bin/trainer")
PROGRAM = Path("libexec/trainer")
LIBRARIES = Path("lib")


def wheel_library_folders() -> list[Path]:
    """PyTorch's wheels keep cuDNN, NCCL, cuBLAS and NVRTC in nvidia/*/lib."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return [folder for root in roots or [] for folder in sorted(Path(root).glob("*/lib"))]


def bundle_library_path() -> str:
    """The wheels come before a toolkit, so that all of CUDA's libraries are of one matched set."""
    folders = [str(folder) for folder in (ROOT / LIBRARIES, *wheel_library_folders())]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    if nvcc := shutil.which("nvcc"):
        folders.append(str(Path(nvcc).resolve().parents[1] / "lib64"))
    return ":".join(folders)


if __name__ == "__main__":
    print(bundle_library_path())
