"""The speech rows of the layout and resume tables."""

import shutil

import pytest

from support.harness import SIMULATED, TRAINER, assert_close, needs_simulator, outcome
from support.speech_corpus import add_speech
from test_layouts import layout

# Both dropouts, SpecAugment, metering, clipping, a batch that no rank count divides, and the end of an epoch.
EXPERIMENT = (
    "model={dropout: 0.1, attention_dropout: 0.1}",
    "trainer={global_batch_size: 7, max_steps: 5, gradient_clip_val: 0.5}",
    "speech={ctc_norm: target, train_eval_percent: 70}",
    "speech.spec_augment={start_step: 3, freq_width: 4, time_share: 0.2}",
    "optim={lr: 2e-3, sched: {name: CosineAnnealing, warmup_steps: 1}}",
    "amp.initial_scale=256",
)


def train(workspace, *overrides, name=None, **settings):
    program = SIMULATED if settings.get("device") == "cuda" else TRAINER
    return workspace.train(
        *EXPERIMENT,
        *layout(**settings),
        *overrides,
        program=program,
        env={"CUDA_SIM_DEVICES": "4"},
        name=name,
    )


def meters(run):
    fields = ("wer", "ter", "reference_words", "reference_tokens", "tokens")
    return [[record.get(field) for field in fields] for record in run.records("train") + run.records("val")]


@pytest.fixture(scope="module")
def speech(shared_workspace):
    return add_speech(shared_workspace)


@pytest.fixture(scope="module")
def reference(speech):
    return train(speech)


def row(long=False, **settings):
    marks = [needs_simulator] * (settings.get("device") == "cuda") + [pytest.mark.long] * long
    return pytest.param(
        settings, marks=marks, id="-".join(f"{key}={value}" for key, value in settings.items())
    )


@pytest.mark.parametrize(
    "settings",
    [
        row(micro=3, threads=3, recompute="full"),
        row(ranks=3, micro=2, chunk=0.01),
        row(ranks=2, zero=1, offload="nvme"),
        row(ranks=2, zero=2, offload="cpu", micro=3),
        row(ranks=2, zero=3, micro=1),
        row(ranks=2, tensor=2),
        row(ranks=3, pipeline=3, micro=2),
        row(ranks=2, pipeline=2, virtual=2, micro=2),
        row(ranks=4, pipeline=2, tensor=2, recompute="selective"),
        row(ranks=2, precision="bf16"),
        row(ranks=2, pipeline=2, precision="fp16"),
        row(device="cuda", micro=3, precision="fp32"),
        row(device="cuda", ranks=2, pipeline=2, micro=4, precision="bf16"),
        row(long=True, device="cuda", ranks=4, tensor=2, zero=3, precision="fp16"),
        row(long=True, ranks=8, pipeline=2, tensor=2, zero=1, offload="cpu"),
    ],
)
def test_a_speech_layout_matches_one_fp32_process(speech, reference, settings):
    run = train(speech, **settings)
    precision = settings.get("precision", "fp32")
    assert_close(run, reference, precision)
    # Rounding to 16 bits may change which class is the likeliest, but not what is counted.
    first = 0 if precision == "fp32" else 2
    assert [fields[first:] for fields in meters(run)] == [fields[first:] for fields in meters(reference)]


@pytest.mark.parametrize("policy", ["skip", "retry"])
def test_an_overflow_is_skipped_or_retried_with_the_same_masks(speech, reference, policy):
    run = train(speech, f"amp={{initial_scale: 1e6, on_overflow: {policy}}}", ranks=2, precision="fp16")
    assert run.records(policy)
    assert run.column("step") == [1, 2, 3, 4, 5]
    if policy == "retry":
        assert_close(run, reference, "fp16")
        assert run.column("reference_words") == reference.column("reference_words")


def resume(workspace, run, **settings):
    """Goes on from step 2 of a copy."""
    name = f"{run.folder.name}-resumed"
    shutil.copytree(run.folder, workspace.path / name)
    for step in (4, 5):
        shutil.rmtree(workspace.path / name / f"checkpoints/step-{step:08}")
    resumed = train(workspace, name=name, **settings)
    assert "step 3/5" in resumed.stdout
    return resumed


@pytest.mark.parametrize("settings", [row(threads=2), row(ranks=4, pipeline=2, zero=1, precision="fp16")])
def test_resumed_speech_repeats_the_unbroken_run_bit_for_bit(speech, settings):
    run = train(speech, "checkpoint.every_n_steps=2", **settings)
    resumed = resume(speech, run, **settings)
    assert outcome(resumed) == outcome(run)
    assert meters(resumed) == meters(run)


def test_speech_resumes_on_another_layout(speech, reference):
    run = train(speech, "checkpoint.every_n_steps=2", ranks=2, tensor=2)
    assert_close(resume(speech, run, ranks=3, zero=3), reference)


def test_speech_epochs_of_whole_steps_match_one_process(speech):
    whole_steps = "data={drop_last: false, shuffle: true}"
    run, alone = train(speech, whole_steps, ranks=3, zero=2, micro=2), train(speech, whole_steps)
    assert run.column("position") == [0, 7, 14, 21, 23]
    assert_close(run, alone, "fp32")
    assert meters(run) == meters(alone)
