"""Gathers the licences of the libraries in an archive, and of those compiled into the program."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu_check.bundle import CUDA_LIBRARY, place
from gpu_check.layout import ROOT

# These packages only build the program. The rest of environment.yml is linked or compiled in.
BUILD_TOOLS = {"bazel", "catch2", "gxx_linux-64", "sysroot_linux-64"}
# GCC's packages hold the runtime library exception but not the GPL itself, so it comes from the system.
GPL_TEXTS = (Path("/usr/share/common-licenses/GPL-3"), Path("/usr/share/licenses/gcc/COPYING3"))
# Where conda did not install the toolkit, NVIDIA's installers leave the terms in it or on the system.
NVIDIA_TERMS = {
    "cuda": ("NVIDIA CUDA Toolkit EULA", ("EULA.txt", "LICENSE"), "cuda-cudart-13*"),
    "cudnn": ("NVIDIA cuDNN Software License Agreement", (), "libcudnn9*"),
    "nccl": ("BSD-3-Clause", (), "libnccl2"),
}


@dataclass(frozen=True)
class Component:
    name: str
    version: str
    licence: str
    texts: list[Path]


def files_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def conda_components(prefix: Path, libraries: list[Path], names: set[str]) -> list[Component]:
    """Returns the packages in `names`, and the packages that own any of `libraries`."""
    prefix = prefix.resolve()
    shipped = {
        str(path.relative_to(prefix)) for path in map(Path.resolve, libraries) if path.is_relative_to(prefix)
    }
    components = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in names and shipped.isdisjoint(package["files"]):
            continue
        texts = [prefix / name for name in package["files"] if name.startswith("share/licenses/")]
        texts += files_in(Path(package.get("extracted_package_dir", prefix)) / "info/licenses")
        licence = package.get("license", "unknown")
        if "GCC-exception" in licence:
            texts += [path for path in GPL_TEXTS if path.exists()][:1]
        components.append(Component(package["name"], package["version"], licence, texts))
    return components


def nvidia_components(toolkit: Path, frontend: Path, libraries: list[Path]) -> list[Component]:
    components = conda_components(
        toolkit,
        [path for path in libraries if CUDA_LIBRARY.match(path.name)],
        {"cuda-cudart-static", "cuda-nvtx-dev"},
    )
    if not components:
        for name, (licence, own, packaged) in NVIDIA_TERMS.items():
            texts = [toolkit / file for file in own if (toolkit / file).is_file()]
            texts += Path("/usr/share/doc").glob(f"{packaged}/copyright")
            components.append(Component(name, "see trainer --version", licence, texts))
    for wheel in frontend.glob("lib/python3.??/site-packages/nvidia_cudnn_frontend-*.dist-info"):
        components.append(
            Component("cudnn-frontend", wheel.stem.rpartition("-")[2], "MIT", files_in(wheel / "licenses"))
        )
    return components


def write_licences(
    folder: Path, libraries: list[Path], environment: Path, toolkit: Path | None, frontend: Path | None
) -> None:
    pinned = set(re.findall(r"^  - ([\w-]+)", (ROOT / "environment.yml").read_text(), re.M))
    components = conda_components(environment, libraries, pinned - BUILD_TOOLS)
    if toolkit and frontend:
        components += nvidia_components(toolkit, frontend, libraries)
    lines = [
        "# Libraries\n",
        "Each has a folder here with its terms. Those in lib/ are linked dynamically, and replaceable.",
        "All but NVIDIA's are conda-forge's builds, whose recipes name their sources.\n",
        "| Library | Version | Licence |",
        "|---|---|---|",
    ]
    for component in components:
        lines.append(f"| {component.name} | {component.version} | {component.licence} |")
        for text in component.texts:
            destination = folder / component.name / text.name
            while destination.exists():
                destination = destination.with_name(f"{text.parent.name}-{destination.name}")
            place(text, destination)
        if not component.texts:
            print(
                f"warning: found no licence text of {component.name} ({component.licence}) on this machine; "
                f"add it to licenses/{component.name} before you pass the archive on",
                file=sys.stderr,
            )
    folder.mkdir(exist_ok=True)
    (folder / "README.md").write_text("\n".join(lines) + "\n")
