"""Lays out what an archive holds."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from archives.licences import write_licences
from gpu_check.bundle import environment_libraries, linked_libraries, place
from gpu_check.layout import ROOT

CHECKOUT_FILES = ("LICENSE", "*.md", "docs/**/*", "configs/**/*")
COMPLETIONS = {
    "bash": "share/bash-completion/completions/trainer",
    "fish": "share/fish/vendor_completions.d/trainer.fish",
    "zsh": "share/zsh/trainer.zsh",
}
# The trainer loads this library, and with it Arrow, for Parquet, Arrow and CSV files.
ARROW_LIBRARY = "libtrainer_arrow.so"
# The trainer loads these for a download from the hub.
DOWNLOAD_LIBRARIES = ("libcurl.so.4", "libcrypto.so.3")
# The trainer, cuDNN and NVRTC load these libraries at run time, so ldd does not list them.
CUDA_MODULES = (
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcudnn_*.so.9",
    "libnccl.so.2",
    "libnvrtc.so.13",
    "libnvrtc-builtins.so.13.?",
)


@dataclass(frozen=True)
class Sources:
    environment: Path
    toolkit: Path | None = None
    frontend: Path | None = None  # This environment holds cudnn-frontend.


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def cuda_libraries(toolkit: Path) -> dict[str, Path]:
    return {path.name: path for pattern in CUDA_MODULES for path in sorted(toolkit.glob(f"lib*/{pattern}"))}


def keep_present_text(config: Path, staged: Path) -> None:
    """Narrows a config that trains on the checkout's text to the patterns that match in the archive."""

    def narrowed(match: re.Match[str]) -> str:
        present = [pattern for pattern in json.loads(match[1]) if any(staged.glob(pattern))]
        return f"train: {json.dumps(present)}" if present else match[0]

    config.write_text(re.sub(r'train: (\["[^]]*"\])', narrowed, config.read_text()))


def stage(program: Path, sources: Sources, staged: Path) -> None:
    def place_stripped(source: Path, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        output_of(
            sources.environment / "bin/x86_64-conda-linux-gnu-strip",
            "--strip-unneeded",
            "-o",
            destination,
            source,
        )
        destination.chmod(0o755)

    trainer = staged / "bin/trainer"
    place_stripped(program, trainer)
    # Unlike a RUNPATH, an RPATH wins over LD_LIBRARY_PATH, where an older libstdc++ may be waiting.
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", trainer)
    ours = environment_libraries(program)
    arrow = program.with_name(ARROW_LIBRARY)
    environment = sources.environment.resolve()
    ours |= {name: environment / "lib" / name for name in DOWNLOAD_LIBRARIES}
    for library in [arrow, *(ours[name] for name in DOWNLOAD_LIBRARIES)]:
        ours |= {
            name: path
            for name, path in linked_libraries(library).items()
            if path.resolve().is_relative_to(environment)
        }
    for name, path in {**ours, ARROW_LIBRARY: arrow}.items():
        place_stripped(path, staged / "lib" / name)
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", staged / "lib" / ARROW_LIBRARY)
    nvidias = cuda_libraries(sources.toolkit) if sources.toolkit else {}
    for name, path in nvidias.items():
        shutil.copy(path, staged / "lib" / name)  # NVIDIA's licence forbids changes, even stripping.
    write_licences(
        staged / "licenses",
        [*ours.values(), *nvidias.values()],
        sources.environment,
        sources.toolkit,
        sources.frontend,
    )

    for pattern in CHECKOUT_FILES:
        for path in filter(Path.is_file, ROOT.glob(pattern)):
            place(path, staged / path.relative_to(ROOT))
    for config in staged.glob("configs/**/*.yaml"):
        keep_present_text(config, staged)
    for shell, name in COMPLETIONS.items():
        (staged / name).parent.mkdir(parents=True)
        (staged / name).write_text(output_of(trainer, "completion", shell))
