"""What a GPU host may lack is named before step 1, and what NCCL needs is arranged before it."""

import itertools
import re
import subprocess

import pytest

from support.harness import SIMULATED, TRAINER, assert_close, needs_simulator

ON_GPUS = ("trainer.device=cuda", "trainer.devices=2", "trainer.precision=bf16")
ALL_AXES = ("trainer.devices=8", "parallel.tensor=2", "parallel.pipeline=2", "parallel.virtual_stages=2")


@needs_simulator
@pytest.mark.parametrize(
    ("variables", "status", "message"),
    [
        ({"CAPABILITY": "80", "BUILT_FOR": "90"}, 2, r"built for 90; .*--//tools/rules:cuda_archs=80"),
        ({"CAPABILITY": "70"}, 2, r"7\.0, and CUDA 13 needs 7\.5 .* trainer\.device=cpu"),
        ({"CAPABILITY": "75"}, 2, r"bf16 needs 8\.0; set trainer\.precision=fp16"),
        ({"NCCL_VERSION": "22105"}, 1, r"NCCL 2\.21\.5, and 2\.26 or later is needed; replace"),
        ({"TAKEN_MIB": "8192"}, 1, r"cannot open GPU \d .*out of memory; nvidia-smi lists"),
        ({"TAKEN_MIB": "8100"}, 1, r"NCCL cannot .*the GPU has 9\d of 8192 MiB free.*NCCL_MAX_NCHANNELS"),
        # The engine would fit by itself, but not beside NCCL's two connections of 128 MiB.
        ({"TAKEN_MIB": "7920"}, 1, r"has 16 of 8192 MiB free, and \d+ MiB are needed; use a smaller"),
    ],
)
def test_every_rank_exits_with_the_cause_and_the_remedy(workspace, variables, status, message):
    env = {f"CUDA_SIM_{name}": value for name, value in variables.items()}
    run = workspace.train(*ON_GPUS, program=SIMULATED, env=env, status=status)
    assert re.search(message, run.stderr), run.stderr
    assert len(re.findall("^error: ", run.stderr, re.MULTILINE)) == 1
    assert "step " not in run.stdout


def test_the_program_starts_without_any_library_of_nvidia_s():
    linked = subprocess.run(["ldd", TRAINER], capture_output=True, text=True, check=True).stdout
    assert "libstdc++" in linked
    assert not re.findall(r"lib(?:cu|nccl|nv)\S*", linked)


@needs_simulator
def test_a_rank_with_slower_kernels_is_named(workspace):
    script = workspace.path / "rank"
    script.write_text(f'#!/bin/sh\nCUDA_SIM_CUDNN_VERSION=$((91900 - 500 * RANK)) exec "{SIMULATED}" "$@"\n')
    script.chmod(0o755)
    launcher = ("torchrun", "--no-python", "--standalone", "--nproc-per-node=2")
    run = workspace.train(*ON_GPUS, "trainer.max_steps=1", program=script, launcher=launcher)
    assert re.search(r"rank 1 uses other kernels than rank 0: .*cuDNN before 9\.15\.1", run.stderr)


@needs_simulator
def test_ranks_share_a_gpu_only_when_told_to(workspace):
    settings = ("trainer.device=cuda", "trainer.devices=2", "trainer.precision=fp32")
    one_gpu = {"CUDA_SIM_DEVICES": "1"}
    assert "asks for 2 GPUs" in workspace.refusal(*settings, program=SIMULATED, env=one_gpu)
    shared = workspace.train(*settings, program=SIMULATED, env=one_gpu | {"TRAINER_SHARE_GPUS": "1"})
    assert_close(shared, workspace.train())


def nccl_calls(workspace, *overrides):
    """Returns the simulator's log of every GPU's calls in a run of two steps."""
    log = workspace.path / f"calls-{workspace.runs}"
    settings = (*ON_GPUS, "trainer.max_steps=2", "trainer.global_batch_size=2", *overrides)
    workspace.train(*settings, program=SIMULATED, env={"CUDA_SIM_LOG": str(log)})
    return log.read_text().split()


@needs_simulator
@pytest.mark.parametrize(
    "layout", [("parallel.zero_stage=0",), (*ALL_AXES, "parallel.zero_stage=3", "parallel.sequence=true")]
)
def test_nccl_takes_all_its_memory_before_the_first_kernel(workspace, layout):
    calls = nccl_calls(workspace, *layout)
    assert "gpu0-connection" in calls
    last_connection = max(index for index, call in enumerate(calls) if call == "gpu0-connection")
    assert last_connection < calls.index("gpu0-first-kernel")


@needs_simulator
@pytest.mark.parametrize("zero", [0, 1, 3])
def test_no_tensor_collective_waits_behind_a_queue_of_buckets(workspace, zero):
    """NCCL starts an operation only after the one issued before it has started, whatever its communicator."""
    layout = ("trainer.devices=4", "parallel.tensor=2", f"parallel.zero_stage={zero}", "model.num_layers=5")
    # Each layer has about a dozen buckets.
    buckets = ("parallel.grad_allreduce_chunk_size_mb=0.002", "parallel.persistence_threshold=0")
    calls = nccl_calls(workspace, *layout, *buckets)
    data, tensor = "gpu0-communicator1", "gpu0-communicator2"
    launches = [call for call in calls[calls.index("gpu0-first-kernel") :] if call in (data, tensor)]
    in_a_row = [len(list(run)) for call, run in itertools.groupby(launches) if call == data]
    assert len(in_a_row) >= 2 * 5  # Each layer's backward pass sends buckets.
    # Between two layers ZeRO 3 reduces one and gathers the next; at the head it gathers two blocks more.
    assert max(in_a_row) <= (4 if zero == 3 else 2)
    assert len(launches) - sum(in_a_row) < 2 * (5 * 4 + 8)  # The tensors that all ranks hold go as one group.
