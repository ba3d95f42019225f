"""Epochs that end with a step of their own: `drop_last`, `limit_train_batches`, and NeMo's lengths."""

import json

import numpy as np
import pytest

from support.data_files import samples
from support.faults import inject
from support.harness import (
    DEVICES,
    ROOT,
    outcome,
    program_for,
    sample_text,
)
from support.speech_corpus import add_speech

NEMO_LENGTHS = json.loads((ROOT / "tests/optim/schedule/schedules.json").read_text())["lengths"]
THREE_EPOCHS = "trainer={max_steps: null, max_epochs: 3}"


def from_nemo(workspace, case, device):
    """Returns the overrides that docs/schedules.md gives for NeMo's settings, and options to run them."""
    batch = case["batch_size"] * case["num_workers"]
    source = workspace.write_tokens("ids.bin", np.arange(case["num_samples"] + 1) % 7)
    overrides = [
        f"trainer={{device: {device}, max_steps: null, max_epochs: {case['max_epochs']}}}",
        f"trainer.global_batch_size={batch * case['accumulate_grad_batches']}",
        f"trainer.limit_train_batches={case['limit_train_batches']}",
        f"data={{train: {source}, seq_length: 1, drop_last: {case['drop_last']}, epoch_batch_size: {batch}}}",
        "model={num_layers: 1, hidden_size: 8, num_attention_heads: 1, vocab_size: 7}",
        "optim.sched.name=WarmupAnnealing",
    ]
    return overrides, {
        "program": program_for(device),
        "env": {"CUDA_SIM_DEVICES": "8"},
    }


@pytest.mark.parametrize("device", DEVICES)
def test_the_plan_has_nemo_s_length_on_any_rank_count(workspace, device):
    assert len(NEMO_LENGTHS) == 7
    for case in NEMO_LENGTHS:
        overrides, options = from_nemo(workspace, case, device)
        for ranks in (case["num_workers"], 3):
            stdout, _ = workspace.call(
                "plan", "tiny.yaml", "--json", *overrides, f"trainer.devices={ranks}", **options
            )
            assert json.loads(stdout)["steps"] == case["max_steps"], case


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", NEMO_LENGTHS, ids=lambda case: f"{case['max_steps']}-{case['drop_last']}")
def test_a_run_and_its_schedule_have_nemo_s_length(workspace, device, case):
    if device == "cuda" and case["max_steps"] > 100:
        # The simulator would take an hour, so it takes over from the CPU for the last few steps.
        stop = inject("signal 15", f"write metrics.jsonl {case['max_steps'] - 5}")
        workspace.train(*from_nemo(workspace, case, "cpu")[0], name="run", env=stop, status=75)
    overrides, options = from_nemo(workspace, case, device)
    run = workspace.train(*overrides, f"trainer.devices={case['num_workers']}", name="run", **options)
    steps = case["max_steps"]
    assert run.column("lr") == pytest.approx([1e-2 * (1 - step / steps) for step in range(steps)])
    assert run.column("reason", "end")[-1] == "reached max_epochs"


@pytest.fixture
def twenty(workspace):
    """A workspace whose text has twenty samples, six to a global batch."""
    (workspace.path / "input.txt").write_text(sample_text(20 * 16 + 1))
    return workspace


def batches_of(run):
    """Returns the first position and the size of each batch."""
    return list(zip(run.column("position"), np.diff([0, *run.column("tokens")]) // 16, strict=True))


@pytest.mark.parametrize(
    ("overrides", "sizes", "summary"),
    [
        (["data.drop_last=false"], [6, 6, 6, 2], "4 steps, ending with a batch of 2\n"),
        (["data.drop_last=true"], [6, 6, 6], "3 steps; takes 18 of 20 samples\n"),
        (
            ["data={drop_last: true, epoch_batch_size: 8}"],
            [6, 6, 4],
            "3 steps, ending with a batch of 4; takes 16",
        ),
        (["trainer.limit_train_batches=1"], [6], "1 step; takes 6 of 20 samples\n"),
        (["trainer.limit_train_batches=1.0"], [6, 6, 6, 2], "4 steps"),
        (["trainer.limit_train_batches=2.0"], [6, 6], "2 steps"),
        (["trainer.limit_train_batches=99"], [6, 6, 6, 2], "4 steps"),
        (["trainer.limit_train_batches=5e-1"], [6, 6], "2 steps"),
        (["trainer.limit_train_batches=0.5", "data.drop_last=true"], [6], "1 step"),
        (["trainer.limit_train_batches=3", "data.epoch_batch_size=3"], [6, 3], "2 steps"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) and isinstance(value[0], str) else "",
)
def test_an_epoch_ends_as_the_keys_say_and_tells_what_it_leaves_out(twenty, overrides, sizes, summary):
    run = twenty.train(THREE_EPOCHS, *overrides)
    expected = [(20 * epoch + 6 * step, size) for epoch in range(3) for step, size in enumerate(sizes)]
    assert batches_of(run) == expected
    assert f"each epoch: {summary}" in run.stdout
    assert f"; {3 * sum(sizes) / 20:.2f} epochs" in run.stdout
    assert batches_of(twenty.train(config=run.folder / "config.yaml")) == expected


def test_without_the_keys_batches_run_on(twenty):
    run = twenty.train(THREE_EPOCHS, "data.epoch_batch_size=8")
    assert batches_of(run) == [(position, 6) for position in range(0, 60, 6)]
    assert "each epoch" not in run.stdout
    assert "no effect without data.drop_last: true or trainer.limit_train_batches" in run.stdout


def test_a_dropped_tail_is_one_that_was_stepped_over(twenty):
    common = ["trainer.max_steps=8", "model.dropout=0.1"]
    dropping = twenty.train(*common, "data.drop_last=true")
    assert outcome(dropping) == outcome(twenty.train(*common, "spikes.skip_positions=[[18, 19], [38, 39]]"))
    assert "; 2.40 epochs" in dropping.stdout


def test_data_shows_the_batches_to_come_past_tails_and_skipped_ranges(twenty):
    # The ranges lie within a batch, within a tail, from a batch into a tail, and over the end of an epoch.
    ranges = "spikes.skip_positions=[[2, 3], [17, 18], [34, 37], [55, 62]]"
    common = [
        "trainer={max_steps: null, max_epochs: 4}",
        "data={drop_last: true, epoch_batch_size: 8}",
        ranges,
    ]
    expected = [
        (0, 2),
        (4, 6),
        (10, 6),
        (20, 6),
        (26, 6),
        (32, 2),
        (40, 6),
        (46, 6),
        (52, 3),
        (63, 6),
        (69, 6),
        (75, 1),
    ]
    for step, (first, size) in enumerate(expected, 1):
        shown = samples(twenty, *common, f"--step={step}")
        assert [row["position"] for row in shown] == list(range(first, first + size))
    assert batches_of(twenty.train(*common)) == expected
    assert len(samples(twenty, *common, "--position=12")) == 4
    for argument, message in [
        ("--step=13", "ends the run at step 12"),
        ("--position=16", "next epoch starts at 20"),
    ]:
        assert message in twenty.call("data", "tiny.yaml", *common, argument, status=2)[1]


@pytest.mark.parametrize(
    ("sched", "rates"),
    [
        ("name: ExponentialLR, gamma: 0.5", [8, 8, 4, 4, 2, 2, 1, 1]),
        ("name: ReduceLROnPlateau, threshold: 0.9, patience: 0, factor: 0.5", [8, 8, 8, 8, 4, 4, 2, 2]),
    ],
)
def test_limited_epochs_move_the_rate_and_go_on_through_any_stop(twenty, sched, rates):
    settings = ["trainer={max_steps: null, max_epochs: 4, limit_train_batches: 2}", "model.dropout=0.1"]
    settings += ["optim.lr=8e-3", f"optim.sched={{{sched}}}"]
    whole = twenty.train(*settings)
    assert whole.column("lr") == pytest.approx([rate * 1e-3 for rate in rates])
    stop = inject("signal 15", "write metrics.jsonl 1")
    for _ in range(10):
        run = twenty.train(*settings, name="run", env=stop, status=None)
    assert run.column("status", "end").count("stopped") >= 3
    assert "already finished" in run.stdout
    assert outcome(run) == outcome(whole)


def test_a_finished_run_takes_more_epochs_but_no_other_kind_of_them(twenty):
    twenty.train("trainer={max_steps: null, max_epochs: 1}", "data.drop_last=true", name="run")
    stderr = twenty.train(THREE_EPOCHS, "data.drop_last=false", name="run", status=2).stderr
    assert "data.drop_last: was true, now false" in stderr
    longer = twenty.train(THREE_EPOCHS, "data.drop_last=true", name="run")
    assert outcome(longer) == outcome(twenty.train(THREE_EPOCHS, "data.drop_last=true"))


def test_weighted_sources_keep_their_shares_and_their_places_however_short_the_epochs(twenty):
    """The pattern of shares repeats every 10 samples, and the epoch every 70."""
    (twenty.path / "more.txt").write_text(sample_text(50 * 16 + 1, seed=1))
    common = ["data.train=[{path: input.txt, weight: 1}, {path: more.txt, weight: 9}]", "data.shuffle=true"]
    common += ["trainer.global_batch_size=4", "optim.lr=0"]
    unlimited = twenty.train(*common, "trainer.max_steps=12").column("loss")
    allowed = "checkpoint.allow_changes=[trainer.limit_train_batches]"
    for limit, steps in [(1, 3), (1, 5), (2, 9), ("null", 12)]:
        limits = f"trainer={{limit_train_batches: {limit}, max_steps: {steps}}}"
        run = twenty.train(*common, limits, allowed, name="run")
    assert run.column("position")[:7] == [0, 70, 140, 210, 280, 284, 350]
    assert run.column("loss") == unlimited
    then = [*common, "run.dir=run", "trainer.limit_train_batches=2"]
    assert [row["ids"] for row in samples(twenty, *then, "--step=8")] == [
        row["ids"] for row in samples(twenty, *common, "--step=8")
    ]


def test_data_does_not_guess_at_a_step_that_was_trained_under_another_limit(twenty):
    twenty.train("trainer={limit_train_batches: 3, max_steps: 3}", name="run")
    now = ["run.dir=run", "trainer.limit_train_batches=1"]
    assert (
        "step 2 of run began at position 6, which these settings leave out"
        in twenty.call("data", "tiny.yaml", *now, "--step=2", status=2)[1]
    )
    assert samples(twenty, *now, "--step=4")[0]["position"] == 20


@pytest.mark.parametrize(("tail", "limit"), [([1, 2, 3, 4] * 100, 1), ([], "null")])
def test_epochs_with_nothing_to_score_end_the_run(workspace, tail, limit):
    source = workspace.write_tokens("ids.bin", [0] * 40 + tail)
    run = workspace.train(
        f"data={{train: {source}, isolate_documents: true, delimiter_id: 0, shuffle: false}}",
        f"trainer={{global_batch_size: 2, limit_train_batches: {limit}}}",
        "model.vocab_size=8",
        status=3,
    )
    assert "cannot train step 1: 1000 batches in a row" in run.stderr


def test_speech_drops_other_utterances_in_each_epoch(workspace):
    """Batches of 5 leave 3 of the 23 utterances over, which must not be the same three in every epoch."""
    common = ["trainer.global_batch_size=5", "data.drop_last=true", "data.shuffle=true"]
    add_speech(workspace)
    heard = [
        frozenset(
            row["source"]
            for step in range(1, 5)
            for row in samples(workspace, *common, f"--step={4 * epoch + step}")
        )
        for epoch in range(3)
    ]
    assert [len(epoch) for epoch in heard] == [20] * 3
    assert len(set(heard)) > 1
    assert workspace.train(*common, "trainer.max_steps=5").column("position") == [0, 5, 10, 15, 23]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["data.drop_last=true", "trainer.global_batch_size=21"],
            "all 20 samples, as trainer.global_batch_size is 21",
        ),
        (["data={drop_last: true, epoch_batch_size: 32}"], "as data.epoch_batch_size is 32"),
        (["trainer.limit_train_batches=0.2"], "less than one of an epoch's 4 batches"),
        *(
            ([f"trainer.limit_train_batches={bad}"], "a count from 1 up")
            for bad in (0, 0.0, -1, 1.5, "all", "[1]")
        ),
    ],
)
def test_an_epoch_without_a_batch_is_refused(twenty, overrides, message):
    assert message in twenty.refusal(*overrides)
