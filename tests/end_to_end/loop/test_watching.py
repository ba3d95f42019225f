"""What a run shows of itself: the console, the timers, MFU, TensorBoard and the trace."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import termios
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support.harness import ROOT, SIMULATED, TRAINER, Run, needs_simulator, outcome
from support.spikes import ROLLBACK, train_with_spikes

PHASES = ["data_wait", "forward", "loss", "backward", "comm_wait", "optimizer", "swap_in", "swap_out"]
NVTX_RECORDER = ROOT / "bazel-bin/tests/support/libnvtx_recorder.so"
ON_GPU = {"program": SIMULATED, "env": {"CUDA_SIM_DEVICES": "2"}}
needs_tensorboard = pytest.mark.skipif(
    "TENSORBOARD_ENV" not in os.environ, reason="tools/test installs TensorBoard"
)


def on_terminal(workspace, *overrides, term="xterm"):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 70))
    command = [TRAINER, "tiny.yaml", "--fresh", *overrides]
    shown = b""
    with subprocess.Popen(
        command, cwd=workspace.path, env=os.environ | {"TERM": term}, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # A terminal raises this once its other end has closed.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_bar_that_leaves_only_the_plain_lines_behind(workspace, ranks):
    shown = on_terminal(workspace, f"trainer.devices={ranks}")
    bar = re.search(r"\r(\[[^\r]*)", shown)[1]
    assert len(bar) == 70
    assert re.match(r"\[===> +\]  25%  1/4  \S+ left  loss 5\.", bar)
    left_on_screen = [line.rpartition("\r\x1b[K")[2] for line in shown.split("\r\n")]
    assert not any("\r" in line or line.startswith("[") for line in left_on_screen)
    assert left_on_screen[-2:] == ["finished at step 4: reached max_steps", ""]


def test_a_file_or_a_dumb_terminal_gets_plain_lines(workspace):
    for shown in (workspace.train().stdout, on_terminal(workspace, term="dumb").replace("\r\n", "\n")):
        assert re.findall(r"^step (\d)/4  loss", shown, re.M) == ["1", "4"]
        assert not re.search(r"[\r\x1b]|\[=", shown)


@pytest.mark.parametrize(
    ("overrides", "idle", "options"),
    [
        ([], ["comm_wait", "swap_in", "swap_out"], {}),
        (["trainer.devices=2", "parallel={zero_stage: 3, offload: nvme, offload_dir: .}"], [], {}),
        pytest.param(
            ["trainer.device=cuda", "trainer.devices=1", "trainer.micro_batch_size=2"],
            ["comm_wait", "swap_in", "swap_out"],
            ON_GPU,
            marks=needs_simulator,
        ),
    ],
)
def test_the_phases_lie_within_the_step(workspace, overrides, idle, options):
    run = workspace.train(*overrides, **options)
    for record in run.records("train"):
        assert [phase for phase in PHASES if not record[f"{phase}_ms"] > 0] == idle
        assert sum(record[f"{phase}_ms"] for phase in PHASES) <= record["step_ms"]
        assert "mfu" not in record


def test_saves_and_validation_are_charged_to_the_next_step(workspace):
    run = workspace.train(
        "checkpoint.every_n_steps=2", "data.val_fraction=0.1", "trainer.val_check_interval=3"
    )
    assert [time > 0 for time in run.column("checkpoint_ms")] == [False, False, True, False]
    assert [time > 0 for time in run.column("validation_ms")] == [False, False, False, True]


def test_the_slowest_rank_is_named(workspace):
    """The second stage has all but one of the layers, and the head."""
    uneven = "parallel={pipeline: 2, stage_layers: [1, 15]}"
    run = workspace.train(
        "trainer={devices: 2, max_steps: 15}", "model.num_layers=16", "data.seq_length=64", uneven
    )
    assert Counter(run.column("slowest_rank")).most_common(1)[0][0] == 1
    assert set(run.column("slowest_host")) == {socket.gethostname()}
    assert all(record["slowest_busy_ms"] >= record["median_busy_ms"] > 0 for record in run.records("train"))


@pytest.mark.parametrize("model", ["arch: gpt2", "arch: llama, num_key_value_heads: 1, ffn_hidden_size: 40"])
def test_mfu_counts_the_operations_that_pytorch_counts(workspace, model):
    import torch
    from torch.utils.flop_counter import FlopCounterMode
    from transformers import AutoModelForCausalLM

    run = workspace.train(f"model={{{model}}}", "profile.peak_tflops=0.5", "trainer.devices=2")
    workspace.call("export", run.folder, "exported")
    twin = AutoModelForCausalLM.from_pretrained(workspace.path / "exported", attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        twin(torch.zeros(6, 16, dtype=torch.long)).logits.sum().backward()
    # Rotary angles come from a matmul too, which is no part of the model's work.
    flops = counter.get_total_flops() - sum(
        sum(counts.values()) for name, counts in counter.flop_counts.items() if "rotary" in name
    )
    for record in run.records("train"):
        assert record["mfu"] == pytest.approx(flops / (record["step_ms"] / 1000) / (2 * 0.5e12), rel=1e-9)
    assert f"{flops // (6 * 16):,} FLOP a token" in run.stdout
    assert re.search(r"step 4/4 .* MFU [\d.]+%", run.stdout)


def assert_tensorboard_agrees(run):
    reader = [
        Path(os.environ["TENSORBOARD_ENV"], "bin/python"),
        ROOT / "tests/end_to_end/support/tensorboard_reader.py",
    ]
    scalars = json.loads(
        subprocess.run([*reader, run.folder / "tensorboard"], stdout=subprocess.PIPE, check=True).stdout
    )

    def points(records, field):
        return [[record["step"], float(np.float32(record[field]))] for record in records]

    for field in ("loss", "grad_norm", "lr", "loss_scale", "tokens"):
        assert scalars[f"train/{field}"] == points(run.records("train"), field)
    assert scalars["time/backward_ms"] == points(run.records("train"), "backward_ms")
    for name in set(run.column("set", "val")):
        records = [record for record in run.records("val") if record["set"] == name]
        assert scalars["val/loss" if name == "val" else f"val/{name}/loss"] == points(records, "loss")


@needs_tensorboard
def test_tensorboard_reads_the_scalars_back_across_resumes(workspace):
    settings = [
        "data.val={val: input.txt, other: input.txt}",
        "trainer={val_check_interval: 1, limit_val_batches: 1}",
    ]
    settings += ["checkpoint={every_n_steps: 1, keep_last: 9, allow_changes: [trainer.max_steps]}"]
    for steps, lost in [(6, 4), (5, 2), (4, 0)]:
        run = workspace.train(*settings, f"trainer.max_steps={steps}", name="run")
        for folder in run.checkpoints()[len(run.checkpoints()) - lost :]:
            shutil.rmtree(folder)
    assert run.column("step") == [1, 2, 3, 4]
    assert len(list(run.folder.glob("tensorboard/events.out.tfevents.*"))) == 3
    assert_tensorboard_agrees(run)


@needs_tensorboard
def test_tensorboard_forgets_the_steps_of_a_rollback(workspace):
    run = train_with_spikes(workspace, [35, 36, 37], *ROLLBACK)
    assert run.column("step", "rollback") == [30]
    assert_tensorboard_agrees(run)


def test_a_run_outlives_the_failure_of_its_events_and_its_trace(workspace):
    folder = workspace.train(name="run").folder
    shutil.rmtree(folder / "tensorboard")
    (folder / "tensorboard").touch()
    (folder / "trace.json").symlink_to("no/such/folder")
    run = workspace.train("trainer.max_steps=6", "profile.start_step=5", name="run")
    assert run.column("step")[-1] == 6
    assert [run.stderr.count(text) for text in ("without TensorBoard", "without the rest of its trace")] == [
        1,
        1,
    ]


def read_trace(file):
    """Returns the spans, each with the name of its row and the time of its end."""
    events = json.loads(file.read_text())["traceEvents"]
    rows = {
        (event["pid"], event["tid"]): event["args"]["name"]
        for event in events
        if event["name"] == "thread_name"
    }
    spans = [
        e | {"row": rows[e["pid"], e["tid"]], "end": e["ts"] + e["dur"]} for e in events if e["ph"] == "X"
    ]
    for row in rows:
        open_until = []
        for span in sorted(
            (s for s in spans if (s["pid"], s["tid"]) == row), key=lambda s: (s["ts"], -s["dur"])
        ):
            open_until = [end for end in open_until if end > span["ts"] + 1e-4]
            assert span["dur"] >= 0
            assert all(span["end"] <= end + 1e-4 for end in open_until), "the spans of a row must nest"
            open_until.append(span["end"])
    return spans


def named(spans, pattern, rank=0):
    return [span for span in spans if span["pid"] == rank and re.fullmatch(pattern, span["name"])]


@pytest.mark.parametrize("overlap", [True, False])
def test_the_trace_shows_gradient_chunks_in_flight_during_backward(workspace, overlap):
    settings = [
        "trainer={devices: 2, max_steps: 9}",
        "model={num_layers: 8, hidden_size: 64}",
        "data.seq_length=128",
    ]
    settings += [f"parallel={{grad_allreduce_chunk_size_mb: 0.125, async_grad_allreduce: {overlap}}}"]
    run = workspace.train(*settings, "profile={start_step: 2, end_step: 8}")
    spans = read_trace(run.folder / "trace.json")
    assert f"rank 1 on {socket.gethostname()}" in (run.folder / "trace.json").read_text()
    weights = sum(tensor.nbytes for tensor in run.state().values())
    in_flight = 0
    for rank in (0, 1):
        steps = named(spans, r"step \d+", rank)
        assert [span["name"] for span in steps] == [f"step {step}" for step in range(2, 9)]
        for step in steps:
            own = [span for span in spans if step["ts"] <= span["ts"] + span["dur"] / 2 <= step["end"]]
            blocks = ["input", *(f"layer {layer}" for layer in range(8)), "head"]
            passes = named(own, "(for|back)ward .*", rank)
            assert [span["name"] for span in passes] == [f"forward {b}" for b in blocks] + [
                f"backward {b}" for b in blocks[::-1]
            ]
            chunks = named(own, r"all-reduce gradient chunk \d+", rank)
            assert ({span["row"] for span in passes}, {span["row"] for span in chunks}) == (
                {"compute"},
                {"communication"},
            )
            assert weights <= sum(span["args"]["bytes"] for span in chunks) < 1.05 * weights
            assert all(chunk["args"]["bytes"] % 2**17 == 0 for chunk in chunks[:-1])
            assert 8 <= len(chunks) <= len(blocks)  # The chunks that a block completes go as one group.
            in_flight += sum(chunk["ts"] < passes[-1]["end"] for chunk in chunks)
    assert (in_flight > 0) == overlap


@pytest.mark.parametrize(
    ("overrides", "expected", "options"),
    [
        (
            [
                "trainer.devices=2",
                "parallel={zero_stage: 3, persistence_threshold: 0, offload: nvme, offload_dir: .}",
            ],
            {
                "communication": ["all-gather weights of segment 2", "reduce-scatter gradient chunk 0"],
                "copies": ["copy in sub-group 0", "copy out sub-group 0"],
                "host": ["await read of sub-group 0", "update sub-group 0"],
            },
            {},
        ),
        (
            ["trainer.devices=4", "parallel={tensor: 2, pipeline: 2}"],
            {
                "tensor communication": ["all-reduce"],
                "pipeline communication": ["exchange"],
                "tied communication": ["all-reduce shared gradients"],
                "compute": ["update sub-group 0"],
            },
            {},
        ),
        pytest.param(
            ["trainer={device: cuda, devices: 2, micro_batch_size: 1}", "parallel.zero_stage=1"],
            {
                "compute": ["forward layer 1", "backward head"],
                "communication": ["all-gather weights of segment 2"],
            },
            ON_GPU,
            marks=needs_simulator,
        ),
    ],
)
def test_tracing_shows_sizes_on_every_stream_and_changes_no_bit(workspace, overrides, expected, options):
    plain, traced = (workspace.train(*overrides, *more, **options) for more in ([], ["profile.start_step=3"]))
    assert outcome(traced) == outcome(plain)
    assert not (plain.folder / "trace.json").exists()
    spans = read_trace(traced.folder / "trace.json")
    sized = {
        (span["row"], span["name"]) for span in spans if span["pid"] == 0 and span["args"].get("bytes", 0) > 0
    }
    assert {(row, name) for row, names in expected.items() for name in names} <= sized


def test_a_crash_keeps_what_was_traced_and_so_does_the_restart(workspace):
    settings = ["run.dir=run", "trainer.max_steps=100000", "profile={start_step: 2, end_step: 100000}"]
    run = Run(workspace.path / "run")
    with workspace.start("tiny.yaml", *settings, "trainer.log_every_n_steps=1") as process:
        next(line for line in process.stdout if line.startswith("step 6/"))
        process.send_signal(signal.SIGSTOP)  # Unlike a kill, it lets a write finish.
        os.waitpid(process.pid, os.WUNTRACED)
        process.kill()
    kept = (run.folder / "trace.json").read_text()
    assert len(named(read_trace(run.folder / "trace.json"), "step [2-5]")) == 4
    workspace.train("profile.start_step=1", "checkpoint.allow_changes=[trainer.max_steps]", name="run")
    assert (run.folder / "trace.json.old-1").read_text() == kept


@pytest.mark.skipif(not NVTX_RECORDER.exists(), reason="NVTX needs a CUDA toolkit")
def test_nvtx_ranges_have_the_names_of_the_spans(workspace):
    tool = {"NVTX_INJECTION64_PATH": str(NVTX_RECORDER)}
    assert "nvtx" not in workspace.train(env=tool).stdout.replace(str(workspace.path), "")
    run = workspace.train("profile.start_step=2", env=tool)
    pushed = re.findall("^nvtx push (.*)", run.stdout, re.M)
    assert "backward layer 1" in pushed
    assert Counter(pushed) == Counter(span["name"] for span in read_trace(run.folder / "trace.json"))
    assert run.stdout.count("nvtx pop") == len(pushed)


def test_a_window_that_traces_nothing_is_refused_or_noted(workspace):
    assert "needs profile.start_step" in workspace.refusal("profile.end_step=2")
    assert "before profile.start_step, 3" in workspace.refusal("profile={start_step: 3, end_step: 2}")
    assert (
        "no effect past the last step: profile.start_step" in workspace.train("profile.start_step=5").stdout
    )
