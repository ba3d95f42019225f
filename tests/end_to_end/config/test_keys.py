"""Every key reaches the code that it controls. test_keys_against_pytorch.py has those of the maths."""

import re

import numpy as np
import pytest

from support.harness import ROOT, Run

SCHEDULE = "optim.sched.name=CosineAnnealing"


def test_shape_keys_shape_the_weights(workspace):
    shape = "{num_layers: 3, ffn_hidden_size: 40, vocab_size: 300, max_position_embeddings: 20, arch: gpt2}"
    run = workspace.train(f"model={shape}", "model.tie_embeddings=false", "model.bias=false")
    shapes = {name: tensor.shape for name, tensor in run.state().items()}
    assert shapes["layers.2.up.weight"] == (40, 32)
    assert shapes["head.weight"] == shapes["token_embedding.weight"] == (300, 32)
    assert shapes["position_embedding.weight"] == (20, 32)
    assert len(shapes) == 4 + 3 * 8
    assert f"{sum(map(np.prod, shapes.values())):,} parameters" in run.stdout


def test_weights_start_as_documented(workspace):
    weights = workspace.train("optim.lr=0", "model.hidden_size=128", "trainer.max_steps=1").state()
    for name, tensor in weights.items():
        if tensor.ndim == 1:
            assert (tensor == name.endswith("norm.weight")).all(), name
        else:
            residual = "down" in name or "attention_output" in name
            assert tensor.std() == pytest.approx(0.01 if residual else 0.02, rel=0.05), name
    assert len({tensor.ravel()[0] for tensor in weights.values() if tensor.ndim == 2}) == 2 + 2 * 6


@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        ([], [4, 4, 4, 4]),
        ([SCHEDULE], [4, 2 + 2**0.5, 2, 2 - 2**0.5]),
        ([SCHEDULE, "optim.sched.warmup_steps=3"], [1, 2, 3, 4]),
        ([SCHEDULE, "optim.sched.warmup_ratio=0.6", "optim.sched.min_lr=2e-3"], [4 / 3, 8 / 3, 4, 3]),
        ([SCHEDULE, "optim.sched.constant_steps=2", "optim.sched.min_lr_ratio=0.5"], [4, 3, 2, 2]),
        ([SCHEDULE, "optim.sched.constant_ratio=0.5"], [4, 2, 0, 0]),
        ([SCHEDULE, "trainer={max_steps: null, max_epochs: 1, global_batch_size: 125}"], [4, 2]),
        (
            [
                SCHEDULE,
                "trainer={max_steps: null, max_epochs: 1, global_batch_size: 63}",
                "optim.sched.max_steps=2",
            ],
            [4, 2, 0, 0],
        ),
    ],
)
def test_schedule_keys_set_the_rates(workspace, overrides, rates):
    assert workspace.train("optim.lr=4e-3", *overrides).column("lr") == pytest.approx(np.array(rates) * 1e-3)


def test_loss_scale_keys_move_the_scale(workspace):
    fp16 = ["trainer.precision=16", "trainer.max_steps=5"]
    assert workspace.train(*fp16, "amp.loss_scale=48").column("loss_scale") == [48] * 5
    growing = workspace.train(*fp16, "amp={initial_scale: 8, loss_scale_window: 2}")
    assert growing.column("loss_scale") == [8, 8, 16, 16, 32]

    amp = "{initial_scale: 8e12, hysteresis: 3, min_loss_scale: 3e12, max_consecutive_skips: 2}"
    run = workspace.train(*fp16, f"amp={amp}", status=3)
    assert [record.get("new_loss_scale") for record in run.records("skip")] == [
        None,
        None,
        4e12,
        3e12,
        None,
        None,
    ]
    assert run.records()[-1]["status"] == "diverged"
    assert "diverged at step 1: a gradient is not finite" in run.stderr


def test_layout_keys_show_in_the_summary(workspace):
    def memory(run):
        return float(re.search(r"memory +([\d.]+) MiB", run.stdout)[1])

    large = ["trainer.global_batch_size=64", "trainer.max_steps=1"]
    whole = workspace.train(*large, "trainer.micro_batch_size=64", "trainer.head_chunk_tokens=1024")
    assert memory(
        workspace.train(*large, "trainer.micro_batch_size=64", "trainer.head_chunk_tokens=8")
    ) < memory(whole)
    run = workspace.train(*large, "trainer={micro_batch_size: 5, threads: 3, devices: 2}")
    assert "7 x 5 on each rank" in run.stdout
    assert "3 threads" in run.stdout
    assert "2 data-parallel" in run.stdout


def test_the_console_shows_the_optimizer_and_progress(workspace):
    run = workspace.train("trainer={max_steps: 7, log_every_n_steps: 3}")
    assert "adamw(lr=0.01, betas=[0.9, 0.999], eps=1e-08, weight_decay=0.01, amsgrad=false)" in run.stdout
    line = r"^step (\d)/7  loss [\d.]+  norm [\d.]+  lr 1.00e-02  [\d,]+ tokens/s  \d+s left$"
    assert re.findall(line, run.stdout, re.MULTILINE) == ["1", "3", "6", "7"]
    assert run.column("step") == list(range(1, 8))
    assert run.stderr == ""


def test_idle_keys_are_noted_once(workspace):
    idle = ["amp.initial_scale", "parallel.grad_allreduce_chunk_size_mb", "trainer.val_check_interval"]
    run = workspace.train(*(f"{key}=2" for key in idle), "trainer.deterministic=false")
    for key in [*idle, "trainer.deterministic"]:
        assert len(re.findall(f"note: no effect .*{key}", run.stdout)) == 1


def test_checkpoint_keys_decide_when_to_save(workspace):
    steps = Run.saved_steps
    run = workspace.train("trainer.max_steps=7", "checkpoint={every_n_steps: 2, keep_last: 2}")
    assert run.column("step", "checkpoint") == [2, 4, 6, 7]
    assert steps(run) == [6, 7]
    assert steps(workspace.train("checkpoint.every_minutes=1e-12", "trainer.devices=2"))[-2:] == [3, 4]
    assert steps(workspace.train("checkpoint.at_end=false")) == []


@pytest.mark.parametrize(
    ("expectation", "status"),
    [
        ("first_loss: [5.4, 5.7], val_loss: [0, 5.4], max_skips: 0", 0),
        ("first_loss: [0, 1]", 4),
        ("val_loss: [5.4, 9]", 4),
    ],
)
def test_expect_sets_the_status_also_when_run_again(workspace, expectation, status):
    for _ in range(2):
        run = workspace.train("data.val_fraction=0.1", f"expect={{{expectation}}}", name="run", status=status)
        assert run.records()[-1]["exit_status"] == status
        assert ("expect missed" in run.stderr) == (status == 4)


def test_skips_and_non_finite_values_miss_expectations(workspace):
    run = workspace.train("trainer.precision=fp16", "amp.initial_scale=1e9", "expect.max_skips=1", status=4)
    assert f"{len(run.records('skip'))} batches were skipped" in run.stderr
    blown = ["trainer.max_steps=1", "optim.lr=1e30", "data.val_fraction=0.1", "expect.val_loss=[0,1e30]"]
    assert workspace.train(*blown, status=4).column("loss", "val") == [None]
    assert "the loss is not finite" in workspace.train("optim.lr=1e30", status=3).stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optim.lr=1e30", "trainer.max_steps=1", "data.val_fraction=0.1"], "loss of set val is not finite"),
        (["optim.lr=1e30", "trainer={max_epochs: 1, global_batch_size: 99}"], "no batch after step 1"),
        (
            ["amp.loss_scale=1e30", "trainer={max_epochs: 1, global_batch_size: 99, precision: 16}"],
            "every batch",
        ),
    ],
)
def test_a_run_that_ends_with_unsound_weights_has_diverged(workspace, overrides, message):
    for _ in range(2):
        run = workspace.train(*overrides, name="run", status=3)
        assert message in run.stderr
        assert run.records()[-1]["status"] == "diverged"


def test_no_key_is_without_a_test(workspace):
    files = [*(ROOT / "tests/end_to_end").rglob("*.py"), *(ROOT / "tests/optim").glob("*.*")]
    tests = "".join(path.read_text() for path in files)
    for key in re.findall(r"^\| `([\w.]+)` ", workspace.call("keys")[0], re.MULTILINE):
        assert re.search(rf"\b{key.split('.')[-1]}[=:\"]", tests), key
