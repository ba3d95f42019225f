"""What nvcc made of the kernels. A register spill needs no test, since it fails the build."""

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


def kernels_of(source):
    ptx = (BUILT / source.parent / "real_objects" / f"{source.name}.ptx").read_text()
    return dict(re.findall(r"\.entry (\w+)(.*?)\n}\n", ptx, re.DOTALL))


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
    if ".target sm_75" in (BUILT / "cuda/kernels/real_objects/sum.cu.ptx").read_text():
        pytest.skip("this GPU is older than the instruction")
    kernels = kernels_of(Path(f"cuda/kernels/mma_attention_{direction}.cu"))
    assert kernels
    for kernel, body in kernels.items():
        assert "mma.sync" in body, kernel


def test_no_kernel_of_a_step_keeps_an_array_in_local_memory():
    kernels = {}
    for source in ROOT.glob("cuda/*/*.cu"):
        kernels |= kernels_of(source.relative_to(ROOT))
    assert len(kernels) > 100
    # The initial weights are drawn with sines, whose rare slow path keeps an array there.
    assert all("normal_kernel" in kernel for kernel, body in kernels.items() if "__local_depot" in body)
