"""`trainer plan` against real runs, impossible layouts, and memory or disk that runs out."""

import contextlib
import os
from pathlib import Path

import pytest

from support.faults import inject
from support.harness import ROOT, last_of_each_key, needs_simulator, outcome, program_for
from support.layouts import SIMULATED_GPUS, overrides_of, row, train_layout
from support.planning import device_bytes, plan
from support.processes import killed_on_exit, wait_for_files, wait_until


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("tied"),
        row("tied", ranks=3, micro=1, precision="bf16", reduce32=False),
        row("tied", ranks=2, zero=1, offload="cpu", group=3000),
        row("deep", ranks=3, zero=3, micro=1, offload="nvme", precision="fp16", optimizer="muon"),
        row(
            "deep", ranks=8, tensor=2, pipeline=2, virtual=2, zero=2, micro=1, sequence=True, recompute="full"
        ),
        row("frozen-bottom", ranks=4, pipeline=2, micro=2, precision="bf16"),
        row("frozen-matrices", ranks=2, zero=3, micro=2),
        row("qwen3", ranks=2, tensor=2, head=20, recompute="full", optimizer="lamb"),
        row("tied", device="cuda", ranks=2, zero=3, offload="cpu", precision="bf16"),
    ],
)
def test_the_plan_is_the_real_peak_and_the_real_traffic(workspace, model, settings):
    run = train_layout(workspace, model, **settings)
    program = program_for(settings.get("device"))
    stage = plan(workspace, *overrides_of(model, **settings), program=program, env=SIMULATED_GPUS)["stages"][
        0
    ]
    assert stage["rank"] == 0  # A plan shows the fullest rank, and a run records the first.
    end = run.records("end")[-1]
    assert (end["peak_device_bytes"], end["peak_host_bytes"]) == (
        stage["total"]["device"],
        stage["total"]["host"],
    )
    for record in run.records("train"):
        sent = {axis: record.get(f"sent_{axis}_bytes", 0) for axis in stage["sent_bytes"]}
        assert sent == stage["sent_bytes"]


GPT2 = (ROOT / "configs/gpt2-124m.yaml", "--gpu-memory", "80GB", "trainer.precision=bf16")


@pytest.mark.parametrize(("stage", "per_parameter"), [(0, 18), (1, 6 + 12 / 4), (2, 2 + 16 / 4), (3, 18 / 4)])
def test_each_zero_stage_holds_the_textbooks_bytes(workspace, stage, per_parameter):
    result = plan(workspace, *GPT2[1:], "--ranks", 4, f"parallel.zero_stage={stage}", config=GPT2[0])
    assert result["parameters"] == 124_439_808
    assert device_bytes(result, "weights", "gradients", "optimizer") == pytest.approx(
        per_parameter * result["parameters"], rel=0.01
    )


def test_stage_3_keeps_small_tensors_gathered_and_frozen_ones_tip_the_balance(workspace):
    def planned(*overrides):
        return plan(workspace, *GPT2[1:], "--ranks", 4, "parallel.zero_stage=3", *overrides, config=GPT2[0])

    vectors = 12 * 13 * 768 + 2 * 768
    kept = device_bytes(planned(), "weights") - device_bytes(
        planned("parallel.persistence_threshold=0"), "weights"
    )
    assert kept == pytest.approx(2 * vectors * 3 / 4, rel=0.1)
    # Rank 0's shard of each layer is all attention weights. Frozen queries and keys stay in the fused matrix
    # with the values, but have no moments, so another rank is the fullest.
    assert planned("optim.groups=[{match: ['*query*', '*key*'], freeze: true}]")["stages"][0]["rank"] > 0


def test_gather_buffers_and_pipeline_activations_do_not_grow(workspace):
    def planned(*overrides):
        return plan(
            workspace, *GPT2[1:], "--ranks", 4, "trainer.micro_batch_size=1", *overrides, config=GPT2[0]
        )

    shallow, deep = (planned("parallel.zero_stage=3", f"model.num_layers={layers}") for layers in (12, 48))
    passing = ("gathered weights", "gradients in transit")
    assert 0 < device_bytes(shallow, *passing) == device_bytes(deep, *passing)
    few, many = (planned("parallel.pipeline=4", f"trainer.global_batch_size={size}") for size in (16, 512))
    assert device_bytes(few, "activations") == device_bytes(many, "activations")
    assert few["idle_share"] == pytest.approx(3 / 19)


@pytest.mark.parametrize(
    ("name", "ranks", "parameters"), [("llama3-8b", 8, 8_030_261_248), ("llama3-70b", 64, 70_553_706_496)]
)
def test_the_llama_configs_fit_80_gb(workspace, name, ranks, parameters):
    result = plan(workspace, "--ranks", ranks, "--gpu-memory", "80GB", config=ROOT / f"configs/{name}.yaml")
    assert result["parameters"] == parameters
    assert all(
        stage["total"]["device"] + result["estimated_reserve_bytes"] < 80e9 for stage in result["stages"]
    )


def test_what_does_not_fit_gets_the_cheapest_settings_that_do(workspace):
    arguments = ("--ranks", 8, "parallel.zero_stage=0", "model.recompute=none", "data.seq_length=1024")
    config = ROOT / "configs/llama3-8b.yaml"
    suggestions = {}
    for size in ("80GB", "40GB", "14GB"):
        result = plan(workspace, *arguments, "--gpu-memory", size, config=config, status=2)
        assert "does not fit" in result["problems"][0]
        suggestions[size] = result["suggestion"]
        amended = last_of_each_key(*arguments[2:], *result["suggestion"])
        assert plan(workspace, *arguments[:2], *amended, "--gpu-memory", size, config=config)["fits"]
    assert "parallel.zero_stage=1" in suggestions["80GB"]
    assert not any(key in word for word in suggestions["80GB"] for key in ("offload", "recompute=full"))
    assert "parallel.offload=cpu" not in suggestions["40GB"]
    assert "parallel.offload=cpu" in suggestions["14GB"]
    assert "No layout fits" in workspace.call("plan", config, "--gpu-memory", "2GB", status=2)[1]


def test_auto_keeps_the_activations_and_logits_of_a_cpu_modest(workspace):
    def planned(*overrides):
        settings = ("trainer={device: cpu, devices: 1, precision: fp32}", "data.seq_length=256", *overrides)
        return plan(workspace, *settings, config=GPT2[0])

    # A token of this model keeps 16 vectors of 768 floats in each of 12 layers, so 320 MiB hold 568 tokens.
    usual = planned()
    assert usual["micro_batch_size"] == 2
    assert planned("model.num_layers=2")["micro_batch_size"] == 8
    assert planned("model.num_layers=24")["micro_batch_size"] == 2
    assert usual["stages"] == planned("trainer.head_chunk_tokens=256")["stages"]
    assert usual["stages"] != planned("trainer.head_chunk_tokens=512")["stages"]


def test_auto_takes_the_largest_micro_batch_that_fits(workspace):
    def planned(size, memory, status=0):
        return plan(
            workspace,
            "--gpu-memory",
            memory,
            f"trainer.micro_batch_size={size}",
            config=GPT2[0],
            status=status,
        )

    assert planned("auto", "80GB")["micro_batch_size"] == 64
    size = planned("auto", "12GB")["micro_batch_size"]
    assert 1 < size < 64
    assert not planned(size + 1, "12GB", status=2)["fits"]


def test_every_layout_problem_is_listed_at_once_with_the_sizes_that_work(workspace):
    wrong = (
        "parallel.tensor=3",
        "parallel.sequence=true",
        "parallel.pipeline=5",
        "parallel.stage_layers=[1,1]",
        "trainer.devices=2",
    )
    problems = plan(workspace, *wrong, status=2)["problems"]
    expected = [
        "use 15 ranks",
        "these do: 1, 2",
        "18 would do",
        "at most 4 chunks",
        "5 counts that add up to 2",
    ]
    assert len(problems) == len(expected)
    refusal = workspace.refusal(*wrong)
    for problem, words in zip(problems, expected, strict=True):
        assert words in problem
        assert words in refusal


def test_the_hosts_memory_is_checked_for_all_of_its_ranks(workspace):
    offloaded = ("--ranks", 8, "--gpu-memory", "80GB", "parallel.offload=cpu", "parallel.zero_stage=1")
    config = ROOT / "configs/llama3-8b.yaml"
    assert plan(workspace, *offloaded, "--host-memory", "256GiB", config=config)["fits"]
    result = plan(workspace, *offloaded, "--host-memory", "64GiB", config=config, status=2)
    assert "the host's memory has 7." in result["problems"][0]
    assert "parallel.offload=cpu" not in result["suggestion"]


def test_a_run_that_cannot_fit_is_refused_with_both_numbers(workspace):
    error = workspace.refusal(
        "model.hidden_size=32768",
        "model.num_attention_heads=128",
        "model.num_layers=4096",
        "parallel.offload=cpu",
    )
    assert "each rank needs" in error
    assert error.count("iB") == 2


def test_the_plan_for_people_has_the_config_the_layout_and_the_totals(workspace):
    text = workspace.call("plan", "tiny.yaml", "--ranks", 4, "--show-config", "parallel.pipeline=2")[0]
    for words in (
        "seq_length: 16",
        "2 data x 2 pipeline x 1 tensor",
        "device: TOTAL",
        "reserve (an estimate)",
        "sent each step: tied",
        "idle for",
    ):
        assert words in text
    assert not (workspace.path / "runs").exists()


NVME = ("parallel.offload=nvme", "parallel.offload_dir=swap", "parallel.sub_group_size=4000")


def test_swap_space_is_checked_at_the_start(workspace):
    assert "needs parallel.offload_dir" in workspace.refusal("parallel.offload=nvme")
    assert "cannot create a file" in workspace.refusal(*NVME, "parallel.offload_dir=input.txt")
    error = workspace.refusal(*NVME, launcher=("bash", "-c", 'ulimit -f 64; exec "$@"', "bash"))
    assert "each rank needs" in error
    assert "File too large" in error


def swap_files(pid):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "/swap/swap-" in os.readlink(link):
                found.append(link)
    return found


def test_a_failing_swap_file_ends_the_run_with_its_cause_and_leaves_nothing_behind(workspace):
    saving = ("run.dir=run", "checkpoint.every_n_steps=2", "checkpoint.keep_last=1000000")
    command = ("train", "tiny.yaml", *NVME, *saving, "trainer.max_steps=1000000")
    with killed_on_exit(workspace.start(*command)) as process:

        def has_ended_after_truncation():
            with contextlib.suppress(FileNotFoundError, IndexError, ProcessLookupError, PermissionError):
                os.truncate(swap_files(process.pid)[0], 0)
            return process.poll() is not None

        wait_for_files(process, workspace.path, "run/checkpoints/step-00000002")
        assert list((workspace.path / "swap").iterdir()) == []
        # The run may write the file anew before it next reads it, so one truncation is not enough.
        wait_until(has_ended_after_truncation)
        error = process.communicate()[1]
    assert process.returncode == 1
    assert "cannot read the swap file in swap: it has been cut short" in error
    for later in sorted((workspace.path / "run/checkpoints").glob("step-*"))[1:]:
        later.rename(workspace.path / later.name)
    resumed = workspace.train(*NVME, "checkpoint.allow_changes=[trainer.max_steps]", name="run")
    assert outcome(resumed) == outcome(workspace.train(*NVME))
    assert list((workspace.path / "swap").iterdir()) == []


def test_offload_goes_through_the_page_cache_where_direct_transfers_are_refused(workspace):
    log = workspace.path / "refused"
    run = workspace.train(*NVME, env=inject(direct=log))
    if not log.exists():
        pytest.skip("this file system has no direct transfers")
    assert set(log.read_text().split()) == {"read", "write"}
    assert outcome(run) == outcome(workspace.train(*NVME))


@needs_simulator
def test_low_free_memory_is_named_once_for_its_rank(workspace):
    run = train_layout(workspace, "tied", env={"CUDA_SIM_FREE_MIB": "1"}, device="cuda", ranks=2)
    assert [run.stderr.count(f"rank {rank}: only 1.0 MiB of the GPU's") for rank in (0, 1)] == [1, 1]
    assert "peak" in run.stdout


@needs_simulator
def test_an_offloaded_update_names_its_threads(workspace):
    assert "3 threads" in train_layout(workspace, "tied", device="cuda", offload="cpu", threads=3).stdout
