"""What nvcc made of the kernels. A register spill needs no test, since it fails the build."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "bazel-bin"
# This matches the mangled names of kernels that take eight 16-bit elements at a time, or four of fp32.
FULL_PACK = re.compile(r"_kernelI.*(Float16ELi8E|fLi4E)")
WIDE_LOAD = re.compile(r"\bld\.global\S*\.v4\.[bfu]32")
WIDE_STORE = re.compile(r"\bst\S*\.v4\.[bfu]32")

pytestmark = pytest.mark.skipif(
    not (BUILT / "tests/end_to_end/simulated_trainer").exists(), reason="this needs a CUDA toolkit"
)


@functools.cache
def listings():
    return [path.read_text() for path in BUILT.glob("cuda/*/real_objects/*_unity.cu.ptx")]


@functools.cache
def all_kernels():
    return dict(re.findall(r"\.entry (\w+)(.*?)\n}\n", "".join(listings()), re.DOTALL))


def kernels_of(source):
    """A mangled name has the length of each of its words before that word."""
    names = re.findall(r"\b(\w+_kernel)\(", (ROOT / source).read_text())
    return {k: body for k, body in all_kernels().items() if any(f"{len(name)}{name}" in k for name in names)}


@pytest.mark.parametrize(
    "name",
    [
        "activation",
        "bias",
        "cross_entropy",
        "dropout",
        "embedding",
        "norm_backward",
        "norm_forward",
        "rotary",
    ],
)
def test_whole_packs_move_in_16_bytes(name):
    kernels = {
        k: body for k, body in kernels_of(Path(f"cuda/kernels/{name}.cu")).items() if FULL_PACK.search(k)
    }
    assert len(kernels) >= 3  # There is a kernel for each precision.
    for kernel, body in kernels.items():
        assert WIDE_LOAD.search(body) and WIDE_STORE.search(body), kernel
        # Cross-entropy reads the target's logit by itself.
        assert len(re.findall(r"\b(?:ld|st)\.global\S*\.[bu]16", body)) <= (name == "cross_entropy"), kernel


def test_updates_read_fp32_in_16_bytes():
    kernels = {k: body for k, body in kernels_of(Path("cuda/update/pass.cu")).items() if "pass_kernel" in k}
    assert kernels and all(WIDE_LOAD.search(body) for body in kernels.values())


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_16_bit_attention_is_on_tensor_cores(direction):
    if ".target sm_75" in listings()[0]:
        pytest.skip("this GPU is older than the instruction")
    kernels = kernels_of(Path(f"cuda/kernels/mma_attention_{direction}.cu"))
    assert kernels
    for kernel, body in kernels.items():
        assert "mma.sync" in body, kernel


def test_no_kernel_of_a_step_keeps_an_array_in_local_memory():
    kernels = all_kernels()
    assert len(kernels) > 100
    # The initial weights are drawn with sines, whose rare slow path keeps an array there.
    assert all("normal_kernel" in kernel for kernel, body in kernels.items() if "__local_depot" in body)
