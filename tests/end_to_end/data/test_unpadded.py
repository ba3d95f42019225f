"""Records lie end to end, and give the result that they give when each is padded."""

import json

import numpy as np
import pytest

from support.harness import assert_close, needs_simulator, outcome
from support.layouts import row, train_layout
from support.planning import plan


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        row("records"),
        row("records-llama", micro=2),
        row("records-packed", head=5),
        row("records", device="cuda", ranks=1, micro=3),
    ],
)
def test_padding_changes_no_result_even_with_dropout(workspace, model, settings):
    unpadded = train_layout(workspace, model, **settings)
    assert "without padding" in unpadded.stdout
    assert_close(unpadded, train_layout(workspace, model, "data.pad=true"))


def test_in_local_mode_each_replica_keeps_its_own_samples(workspace):
    local = ("parallel={mode: local, local_sync_every: 2}", "trainer.devices=2")
    assert_close(
        train_layout(workspace, "records", *local),
        train_layout(workspace, "records", *local, "data.pad=true"),
    )


def test_the_rate_of_real_tokens_and_the_utilisation_count_no_padding(workspace):
    run = train_layout(workspace, "records-llama", "data.shuffle=false", "profile.peak_tflops=1")
    records = [json.loads(line) for line in (workspace.path / "records.jsonl").read_text().splitlines()[:7]]
    rows = np.array([len(record["prompt"] + record["completion"]) - 1 for record in records])
    in_loss = sum(len(record["completion"]) for record in records)
    step = run.records("train")[0]
    assert step["real_tokens_per_second"] * step["step_ms"] / 1000 == pytest.approx(rows.sum(), rel=1e-3)
    layer = 32 * (32 + 16 + 16 + 32) + 3 * 32 * 40
    flops = 6 * (rows.sum() * 2 * layer + in_loss * 131 * 32) + 12 * 2 * 32 * np.square(rows).sum()
    assert step["mfu"] * step["step_ms"] / 1000 * 1e12 == pytest.approx(flops, rel=1e-3)


def test_tensor_parallel_ranks_send_only_the_real_rows(workspace):
    def sent(*overrides):
        run = train_layout(
            workspace, "records-llama", "model.attention_dropout=0", *overrides, ranks=2, tensor=2
        )
        return sum(run.column("sent_tensor_bytes"))

    assert sent() < 0.7 * sent("data.pad=true")


def test_the_planned_memory_is_the_real_peak(workspace):
    run = train_layout(workspace, "records", micro=2)
    planned = plan(workspace, config=run.folder / "config.yaml")["stages"][0]["total"]
    assert run.records("end")[-1]["peak_device_bytes"] == planned["device"]


@needs_simulator
def test_a_gpu_replays_its_graphs_for_records_of_any_length_with_the_same_bits(workspace):
    settings = ("trainer.max_steps=12", "data.seq_length=64")
    run = train_layout(workspace, "records", *settings, device="cuda", ranks=1)
    assert all(record.get("graph_launches") == 2 for record in run.records("train")[-4:])
    assert outcome(run) == outcome(
        train_layout(workspace, "records", *settings, device="cuda", ranks=1, graphs=False)
    )
