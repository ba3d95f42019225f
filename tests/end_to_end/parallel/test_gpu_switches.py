"""The switches for a GPU's speed: each takes its own path in the simulator, and keeps the result."""

from collections import Counter

import pytest

from support.harness import SIMULATED, assert_close, needs_simulator, outcome
from support.planning import MICRO_BATCHES, ON_GPU, calls_in_a_step

pytestmark = needs_simulator

PLAIN = "trainer.cuda_graphs=false"
# Only matmuls whose sides are multiples of 64 are timed.
TIMED = (
    *ON_GPU,
    "trainer={precision: fp32, global_batch_size: 4, tune_matmuls: true}",
    "model={num_layers: 1, hidden_size: 64, ffn_hidden_size: 64}",
    "data.seq_length=32",
)


def with_fastest(workspace, algorithm, *overrides, **options):
    environment = {"CUDA_SIM_FASTEST_ALGORITHM": str(algorithm)}
    return workspace.train(*TIMED, *overrides, program=SIMULATED, env=environment, **options)


def test_gelu_runs_inside_the_matmuls(workspace):
    fused = "trainer.gelu_epilogue=true"
    before, after = (calls_in_a_step(workspace, PLAIN, *switch) for switch in ((), (fused,)))
    # In each of two layers both of GELU's kernels go, and the bias before it needs a pass of its own.
    assert (before - after, after - before) == ({"kernel": 2 * MICRO_BATCHES}, {})
    on_gpu = workspace.train(*ON_GPU, "trainer.precision=fp32", fused, program=SIMULATED)
    assert_close(on_gpu, workspace.train())


def test_timing_takes_the_fastest_algorithm_and_a_resume_keeps_it(workspace):
    first, second = (with_fastest(workspace, algorithm, "trainer.max_steps=3") for algorithm in (0, 1))
    untimed = workspace.train(*TIMED, "trainer.tune_matmuls=false", "trainer.max_steps=3", program=SIMULATED)
    assert outcome(untimed) == outcome(first) != outcome(second)
    assert_close(second, first)

    with_fastest(workspace, 1, "trainer.max_steps=1", name="resumed")
    assert outcome(with_fastest(workspace, 2, "trainer.max_steps=3", name="resumed")) == outcome(second)

    choice = next((workspace.path / "resumed/matmuls").iterdir())
    choice.write_bytes(b"\0" + choice.read_bytes())
    damaged = with_fastest(workspace, 1, "trainer.max_steps=4", name="resumed", status=2)
    assert f"{choice.name} is damaged; delete it" in damaged.stderr
    choice.unlink()
    with_fastest(workspace, 1, "trainer.max_steps=4", name="resumed")


def test_ranks_share_one_choice_for_each_matmul(workspace):
    runs = [with_fastest(workspace, 1, f"trainer.devices={ranks}", "trainer.max_steps=1") for ranks in (1, 2)]
    alone, together = ({path.name for path in (run.folder / "matmuls").iterdir()} for run in runs)
    assert alone and alone == together


def test_long_documents_go_through_cudnn(workspace):
    # The byte that ends a document here never occurs, so each sample is one long document.
    documents = (
        "data={seq_length: 300, isolate_documents: true, delimiter_id: 1}",
        "model={num_layers: 1, hidden_size: 8, num_attention_heads: 1}",
        "trainer={global_batch_size: 1, micro_batch_size: 1, max_steps: 3}",
    )
    log = workspace.path / "calls"
    switched = (*ON_GPU, *documents, "trainer.cudnn_documents=true")
    run = workspace.train(*switched, program=SIMULATED, env={"CUDA_SIM_LOG": str(log)})
    assert "cuDNN for the forward pass of long documents" in run.stdout
    # The check at the start calls it three times, and the first step and the graph's recording once each.
    assert log.read_text().split().count("attention") == 5
    assert_close(run, workspace.train(*documents), "bf16")


def test_the_keys_gradient_is_split_by_query_head(workspace):
    grouped = ("model={arch: llama, num_key_value_heads: 1, attention_dropout: 0.1}",)
    split = "trainer.split_key_gradient=true"
    before, after = (calls_in_a_step(workspace, PLAIN, *grouped, *switch) for switch in ((), (split,)))
    assert after - before == {"kernel": 2 * MICRO_BATCHES}  # Each of two layers sums its terms.
    whole, in_parts = (
        workspace.train(*ON_GPU, *grouped, *switch, program=SIMULATED) for switch in ((), (split,))
    )
    assert_close(in_parts, whole, "bf16")


@pytest.mark.parametrize("layout", ["{zero_stage: 3}", "{tensor: 2, sequence: true}"])
def test_every_collective_of_a_step_uses_registered_memory(workspace, layout):
    settings = (PLAIN, "trainer.devices=2", f"parallel={layout}")
    registered = "parallel.register_buffers=true"
    calls = calls_in_a_step(workspace, *settings, registered)
    assert calls["registered"] > 0 and calls["unregistered"] == 0
    assert calls - Counter(registered=calls["registered"]) == calls_in_a_step(workspace, *settings)


def test_a_switch_that_has_no_effect_says_so(workspace):
    keys = (
        "trainer.gelu_epilogue",
        "trainer.bias_grad_epilogue",
        "trainer.cudnn_documents",
        "trainer.split_key_gradient",
        "parallel.async_tensor",
        "parallel.register_buffers",
    )
    settings = (
        "model={activation: relu2, bias: false}",
        "trainer.max_steps=1",
        *(f"{key}=true" for key in keys),
    )
    for run in (workspace.train(*settings), workspace.train(*ON_GPU, *settings, program=SIMULATED)):
        notes = "".join(line for line in run.stdout.splitlines() if line.startswith("note: no effect"))
        assert [notes.count(key) for key in keys] == [1] * len(keys)
    epilogues = (*ON_GPU, "trainer={max_steps: 1, gelu_epilogue: true, bias_grad_epilogue: true}")
    assert "_epilogue" not in workspace.train(*epilogues, program=SIMULATED).stdout
    frozen = workspace.train(*epilogues, 'optim.groups=[{match: "*.up.*", freeze: true}]', program=SIMULATED)
    assert [key in frozen.stdout for key in keys[:2]] == [True, False]


def test_generating_on_one_of_several_gpus_gives_no_warning(workspace):
    run = workspace.train()
    _, warnings = workspace.call(
        "generate", run.folder, "--prompt=a", "--max-tokens=1", "--device=cuda", program=SIMULATED
    )
    assert "warning" not in warnings
