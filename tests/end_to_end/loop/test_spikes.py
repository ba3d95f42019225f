"""Outliers are skipped, and a sustained spike is rolled back and stepped over."""

import re

import numpy as np
import pytest

from support.faults import inject
from support.harness import outcome
from support.spikes import BATCH, ROLLBACK, train_with_spikes


def limit(window, sigmas):
    return np.mean(window) + sigmas * np.std(window, ddof=1)


def test_an_outlier_leaves_no_trace_but_its_record(workspace):
    run = train_with_spikes(
        workspace, [35], "spikes={skip: true, window: 12, norm_sigmas: off}", "trainer.devices=2"
    )
    (skip,) = run.records("skip")
    assert (skip["step"], skip["position"]) == (36, 35 * BATCH)
    assert skip["reason"].startswith("its loss, ")
    assert float(skip["reason"].split()[-1]) == pytest.approx(limit(run.column("loss")[23:35], 6), rel=1e-3)
    by_hand = train_with_spikes(workspace, [35], "spikes.skip_positions=[[210,215]]", "trainer.devices=2")
    assert outcome(run) == outcome(by_hand)


def test_norms_are_judged_by_the_window_of_applied_updates(workspace):
    run = train_with_spikes(
        workspace, [], "spikes={skip: true, window: 12, loss_sigmas: off, norm_sigmas: 1.5}"
    )
    norms = run.column("grad_norm")
    assert all(norms[i] <= limit(norms[i - 12 : i], 1.5) for i in range(12, len(norms)))
    assert run.records("skip")
    for skip in run.records("skip"):
        norm, named = map(
            float, re.fullmatch(r"its gradient norm, (.*), is .* above (.*)", skip["reason"]).groups()
        )
        assert norm >= named == pytest.approx(limit(norms[: skip["step"] - 1][-12:], 1.5), rel=1e-3)


def test_a_lasting_change_is_not_skipped_for_ever(workspace):
    run = train_with_spikes(workspace, range(35, 80), "spikes={skip: true, window: 12, patience: 3}")
    assert run.column("position", "skip") == [210, 216, 222]
    assert "taking this level for the normal one" in run.stdout


@pytest.mark.parametrize("extra", [["spikes.skip=false"], ["spikes.skip=true", "trainer.devices=2"]])
def test_a_sustained_spike_is_rolled_back_and_stepped_over(workspace, extra):
    """The checkpoint of step 35 gave no normal loss, so that of step 30 must outlast it."""
    run = train_with_spikes(workspace, [35, 36, 37], *ROLLBACK, *extra)
    (rollback,) = run.records("rollback")
    assert (rollback["step"], rollback["first_position"], rollback["last_position"]) == (30, 204, 227)
    assert "3 outliers in a row" in rollback["reason"]
    assert "rolled back to step 30" in run.stdout
    assert run.column("step", "checkpoint") == [*range(0, 44, 5), 44]
    assert outcome(run) == outcome(
        train_with_spikes(workspace, [35, 36, 37], "spikes.skip_positions=[[204,227]]", *extra[1:])
    )


def test_a_rollback_survives_repeated_restarts(workspace):
    whole = train_with_spikes(workspace, [35, 36, 37], *ROLLBACK)
    # The first kill comes just after the rollback, when the log has been cut back.
    for write in (38 + 8 + 2, 2, 9):
        kill = inject("signal 9", f"write metrics.jsonl {write}")
        train_with_spikes(workspace, [35, 36, 37], *ROLLBACK, name="run", env=kill, status=-9)
    resumed = train_with_spikes(workspace, [35, 36, 37], *ROLLBACK, name="run")
    assert len(resumed.records("rollback")) == 1
    assert outcome(resumed) == outcome(whole)


def test_rollbacks_are_bounded(workspace):
    run = train_with_spikes(workspace, range(35, 80), *ROLLBACK, "spikes.max_rollbacks=2", status=3)
    assert run.column("last_position", "rollback") == [227, 245]
    assert "2 rollbacks have not helped" in run.stderr
    assert run.records()[-1]["status"] == "diverged"


def test_losses_that_are_not_finite_roll_back_too_if_need_be_to_the_start(workspace):
    run = workspace.train("optim.lr=1e30", "spikes.max_rollbacks=1", "amp.max_consecutive_skips=2", status=3)
    assert run.column("step", "rollback") == [0]
    assert run.column("position") == [18]


def test_skip_positions_are_exact_and_may_overlap(workspace):
    run = workspace.train("spikes.skip_positions=[[20, 29], [8, 10], [9, 13]]")
    assert run.column("position") == [0, 6, 14, 30]
    assert run.column("tokens") == [16 * samples for samples in (6, 8, 14, 20)]
    to_the_end = ["trainer={max_steps: null, max_epochs: 1}", "spikes.skip_positions=[[6, 999]]"]
    assert workspace.train(*to_the_end).column("position") == [0]
