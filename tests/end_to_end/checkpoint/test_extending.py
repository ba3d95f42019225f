"""Moving the end of a run: what is said of its rate, and which checkpoints stay."""

import re

import pytest

from support.faults import inject
from support.harness import digests, outcome, read_checkpoint
from support.spikes import ROLLBACK, train_with_spikes

STABLE = ["optim.sched={name: WarmupStableDecay, warmup_steps: 2, decay_steps: 4}", "checkpoint.keep_last=1"]


def test_a_longer_stable_run_is_offered_the_branch_from_before_its_decay(workspace):
    run = workspace.train(*STABLE, "trainer.max_steps=10", name="run")
    annealed = digests(run.states())
    longer = [*STABLE, "trainer.max_steps=16", "checkpoint.every_n_steps=1"]
    extended = workspace.train(*longer, name="run")
    # The last of four steps of a linear decay has a quarter of the rate.
    assert "jumps from 2.50e-03 at step 10 to 1.00e-02 at step 11, 4 times as much" in extended.stderr
    assert extended.saved_steps() == [6, 10, 12, 16]
    assert digests(read_checkpoint(extended.checkpoints()[1])) == annealed

    (offer,) = re.findall(r"checkpoint\.from=\S+", extended.stderr)
    branch = workspace.train(*longer, offer)
    assert branch.stderr == ""
    assert outcome(branch)[1] == outcome(workspace.train(*longer))[1]


@pytest.mark.parametrize(
    "name", ["CosineAnnealing", "WarmupAnnealing", "SquareAnnealing", "PolynomialDecayAnnealing"]
)
@pytest.mark.parametrize("how", [["run.dir=run"], ["checkpoint.from=run"]], ids=["resumed", "branched"])
def test_any_schedule_that_is_stretched_says_what_its_rate_does(workspace, name, how):
    before = workspace.train(f"optim.sched.name={name}", name="run").column("lr")[-1]
    run = workspace.train(
        f"optim.sched.name={name}", "trainer.max_steps=20", *how, name="run" if "run.dir=run" in how else None
    )
    after = next(record["lr"] for record in run.records("train") if record["step"] == 5)
    assert f"jumps from {before:.2e} at step 4 to {after:.2e} at step 5" in run.stderr
    assert "No checkpoint from before the decay" in run.stderr


def test_a_length_in_epochs_counts_too(workspace):
    (workspace.path / "input.txt").write_text((workspace.path / "input.txt").read_text()[:400])
    settings = ["optim.sched.name=CosineAnnealing", "trainer.max_steps=null", "checkpoint.keep_last=1"]
    (end,) = workspace.train(*settings, "trainer.max_epochs=1", name="run").saved_steps()
    extended = workspace.train(*settings, "trainer.max_epochs=3", name="run")
    assert "the learning rate jumps" in extended.stderr
    assert extended.saved_steps()[0] == end


def test_a_run_that_is_extended_before_its_decay_has_no_jump_and_no_former_end(workspace):
    stop = inject("signal 15", "write metrics.jsonl 3")
    workspace.train(*STABLE, "trainer.max_steps=10", name="run", env=stop, status=75)
    extended = workspace.train(*STABLE, "trainer.max_steps=12", name="run")
    assert (extended.stderr, extended.saved_steps()) == ("", [8, 12])


def test_each_former_end_stays_until_its_mark_is_removed(workspace):
    for steps in (2, 4, 6):
        run = workspace.train(
            "checkpoint={keep_last: 1, every_n_steps: 1}", f"trainer.max_steps={steps}", name="run"
        )
    assert (run.stderr, run.saved_steps()) == ("", [2, 4, 6])
    (run.folder / "keep/step-00000002").unlink()
    assert workspace.train("checkpoint.keep_last=1", "trainer.max_steps=8", name="run").saved_steps() == [
        4,
        6,
        8,
    ]


def test_a_rollback_past_the_former_end_moves_its_checkpoint_aside(workspace):
    noisy = [35, 36, 37]
    finished = digests(
        train_with_spikes(workspace, noisy, *ROLLBACK, "trainer.max_steps=35", name="run").states()
    )
    run = train_with_spikes(workspace, noisy, *ROLLBACK, name="run")
    assert run.column("step", "rollback") == [30]
    assert digests(read_checkpoint(run.folder / "checkpoints/step-00000035.old-1")) == finished
    assert run.saved_steps() == [40, 44]


def test_an_extension_too_small_for_a_warning_keeps_the_checkpoint_from_before_the_decay(workspace):
    settings = ["optim.sched={name: WarmupStableDecay, decay_steps: 4}", "checkpoint.keep_last=1"]
    workspace.train(*settings, "trainer.max_steps=10", name="run")
    extended = workspace.train(*settings, "trainer.max_steps=11", name="run")
    assert "jumps" not in extended.stderr
    assert extended.saved_steps() == [6, 10, 11]
