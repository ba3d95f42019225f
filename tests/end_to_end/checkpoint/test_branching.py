"""checkpoint.from, and the keys that reset parts of what it loads."""

import pytest

from support.faults import inject
from support.harness import digests, outcome, snapshot

SETTINGS = [
    "model.dropout=0.1",
    "trainer={max_steps: 8, precision: fp16}",
    "amp={initial_scale: 64, loss_scale_window: 3}",
    "optim.sched={name: CosineAnnealing, warmup_steps: 3}",
    "checkpoint={every_n_steps: 2, keep_last: 9}",
]
FROM = "checkpoint.from=source/checkpoints/step-00000004"


@pytest.fixture(scope="module")
def source(shared_workspace):
    run = shared_workspace.train(*SETTINGS, name="source")
    before = snapshot(run.folder)
    yield run
    assert snapshot(run.folder) == before


@pytest.fixture
def branch(shared_workspace, source):
    return lambda *overrides, **options: shared_workspace.train(*SETTINGS, FROM, *overrides, **options)


def test_a_plain_branch_goes_on_as_its_source_did(branch, source):
    columns, tensors = outcome(source)
    assert outcome(branch()) == ([column[4:] for column in columns], tensors)


def test_a_run_as_the_source_means_its_newest_checkpoint(branch):
    assert branch("checkpoint.from=source", "trainer.max_steps=9").column("step") == [9]


def test_reset_optimizer_restarts_the_moments_the_step_the_schedule_and_the_scale(
    branch, source, shared_workspace
):
    run = branch("checkpoint.reset_optimizer=true")
    for field in ("step", "lr", "loss_scale"):
        assert run.column(field) == source.column(field)
    assert (run.column("position")[0], run.column("tokens")[0]) == (24, source.column("tokens")[4])
    from_weights = [FROM.replace("checkpoint.", "model."), "spikes.skip_positions=[[0,23]]"]
    assert digests(run.states()) == digests(shared_workspace.train(*SETTINGS, *from_weights).states())


def test_reset_dataloader_and_reset_meters_each_reset_only_their_own(branch, source):
    run = branch("checkpoint.reset_dataloader=true")
    assert run.column("position") == [0, 6, 12, 18]
    assert [run.column(field) for field in ("step", "lr", "tokens")] == [
        source.column(field)[4:] for field in ("step", "lr", "tokens")
    ]
    run = branch("checkpoint.reset_meters=true")
    assert run.column("tokens") == source.column("tokens")[:4]
    assert run.manifest()["first_loss"] == source.column("loss")[4]
    assert digests(run.states()) == digests(source.states())


def test_reset_lr_scheduler_drops_the_plateaus_but_does_not_warm_up_again(branch, source, workspace):
    assert branch("checkpoint.reset_lr_scheduler=true").column("lr") == source.column("lr")[4:]
    settings = [
        "trainer.global_batch_size=249",  # Each step is a whole epoch.
        "model.num_layers=1",
        "optim.sched={name: ReduceLROnPlateau, mode: max, patience: 0, factor: 0.5}",
    ]
    workspace.train(*settings, "trainer.max_steps=3", name="source")
    settings.append("checkpoint.from=source")
    assert workspace.train(*settings).column("lr") == [0.0025]
    assert workspace.train(*settings, "checkpoint.reset_lr_scheduler=true").column("lr") == [0.01]


def test_a_length_in_epochs_starts_again_with_the_data(workspace):
    settings = [
        "trainer={max_steps: null, max_epochs: 1, global_batch_size: 125}",
        "optim.sched.name=WarmupAnnealing",
    ]
    workspace.train(*settings, name="source")
    run = workspace.train(*settings, "checkpoint={from: source, reset_dataloader: true}")
    assert run.column("lr") == pytest.approx([0.005, 0.0025])


def test_resets_and_overrides_do_not_apply_again_at_a_requeue(branch):
    resets = [f"checkpoint.{key}=true" for key in ("reset_optimizer", "reset_meters", "reset_dataloader")]
    resets += ["checkpoint.reset_lr_scheduler=true", "checkpoint.optimizer_overrides={lr: 0.02}"]
    branch(*resets, name="requeued", env=inject("signal 9", "write metrics.jsonl 1"), status=-9)
    branch(*resets, name="requeued", env=inject("signal 15", "write metrics.jsonl 2"), status=75)
    resumed = branch(*resets, name="requeued")
    assert "resuming at step 3" in resumed.stdout
    assert outcome(resumed) == outcome(branch(*resets))
    other = branch(*resets, "checkpoint.optimizer_overrides={lr: 0.03}", name="requeued", status=2)
    assert "optim.lr: was 0.02, now 0.03" in other.stderr


def test_a_changed_setting_is_shown_and_then_refused_or_applied_whole(branch, source):
    refused = branch("optim.lr=0.02", status=2)
    assert "optim.lr: was 0.01, now 0.02" in refused.stderr
    assert not refused.folder.exists()
    allowed = branch("optim.lr=0.02", "checkpoint.allow_changes=[optim.lr]")
    overridden = branch("checkpoint.optimizer_overrides={lr: 0.02}")
    assert "optim.lr: was 0.01, now 0.02" in overridden.stdout
    assert overridden.column("lr") == pytest.approx([2 * rate for rate in source.column("lr")[4:]])
    assert outcome(overridden) == outcome(allowed)
    assert branch("checkpoint.optimizer_overrides={sched: null}").column("lr") == [0.01] * 4


def test_another_optimizer_needs_reset_optimizer(branch):
    other = ["optim.name=adam", "checkpoint.allow_changes=[optim]"]
    assert "holds the state of another optimizer" in branch(*other, status=2).stderr
    assert branch(*other, "checkpoint.reset_optimizer=true", "trainer.max_steps=3").column("step") == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["checkpoint.from=suorce"], "checkpoint.from suorce does not exist"),
        (["checkpoint.from=source/checkpoints"], "is no checkpoint, and no run that has one"),
        (["checkpoint.from=source"], "is at step 8 and data position 48, where this run would end"),
        (["checkpoint.from=null", "checkpoint.reset_meters=true"], "needs checkpoint.from"),
        (["checkpoint.optimizer_overrides={lrr: 1}"], "lrr"),
    ],
)
def test_a_branch_that_cannot_be_is_refused(shared_workspace, source, overrides, message):
    assert message in shared_workspace.refusal(*SETTINGS, FROM, *overrides)


def test_fresh_does_not_move_the_source_away(branch):
    assert "is in it" in branch("--fresh", name="source", status=2).stderr
