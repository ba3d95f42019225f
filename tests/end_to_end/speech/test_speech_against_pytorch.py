"""Speech against NumPy's features and PyTorch's model and CTC loss."""

import itertools
import json

import numpy as np
import pytest
import torch

from support.harness import needs_simulator, program_for
from support.speech_corpus import RATE, read_list, read_wav, speak, write_list, write_wav
from support.speech_oracle import Recognizer, error_rates, log_mel

TOKENS = ["a", "b", "c", "|", "é"]


@pytest.fixture(scope="module")
def half_trained(shared_speech):
    """A run whose outputs are far from uniform, and which still makes mistakes."""
    return shared_speech.train("trainer.max_steps=30", name="half")


def utterances(workspace, name):
    listed = read_list(workspace.path / f"corpus/{name}.lst")
    return [(log_mel(read_wav(path), RATE, 12), transcript) for path, transcript in listed]


@pytest.mark.parametrize(
    ("rate", "keys"),
    [
        (16000, {}),
        (8000, {"mel_bins": 40}),
        (22050, {"mel_bins": 23, "frame_ms": 32, "hop_ms": 12, "low_hz": 125, "high_hz": 7600}),
    ],
)
@pytest.mark.usefixtures("speech")
def test_features_match_numpy(workspace, rate, keys):
    sounds = [speak("abba céc"), np.concatenate([np.zeros(3000), speak("ab") // 4000]), np.zeros(999)]
    for number, samples in enumerate(sounds):
        write_wav(workspace.path / f"{number}.wav", samples, rate)
    (workspace.path / "own.lst").write_text("0 0.wav 1 a\n1 1.wav 1\n2 2.wav 1\n")
    settings = json.dumps({"sample_rate": rate, "mel_bins": None, **keys})
    stdout, _ = workspace.call(
        "data", "tiny.yaml", "data={train: own.lst, val: null}", f"speech={settings}", "--json"
    )
    shown = {sample["id"]: sample["features"] for sample in map(json.loads, stdout.splitlines())}
    options = [
        keys.get(key, default) for key, default in [("mel_bins", 80), ("frame_ms", 25), ("hop_ms", 10)]
    ]
    for number, samples in enumerate(sounds):
        expected = log_mel(samples, rate, *options, keys.get("low_hz", 0), keys.get("high_hz"))
        np.testing.assert_allclose(shown[str(number)], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("device", "norm", "root"),
    [
        ("cpu", "none", False),
        ("cpu", "input", False),
        ("cpu", "input", True),
        ("cpu", "target", False),
        ("cpu", "target", True),
        pytest.param("cuda", "target", False, marks=needs_simulator),
    ],
)
def test_the_ctc_loss_and_every_gradient_match_pytorch(shared_speech, half_trained, device, norm, root):
    """One batch has repeats, an empty target and mixed lengths. With beta 0 the moment is the gradient."""
    run = shared_speech.train(
        "model.from=half",
        "data={train: corpus/test.lst, val: null}",
        f"trainer.device={device}",
        "trainer={precision: fp32, max_steps: 1, global_batch_size: 7, gradient_clip_val: 0}",
        f"speech={{ctc_norm: {norm}, ctc_norm_sqrt: {root}}}",
        "optim={lr: 0, betas: [0, 0.9]}",
        program=program_for(device),
    )
    oracle = Recognizer(half_trained.state(), TOKENS, heads=2, stride=3)
    loss = sum(oracle.loss(*utterance, norm, root) for utterance in utterances(shared_speech, "test")) / 7
    loss.backward()
    assert run.column("loss") == pytest.approx([loss.item()], rel=1e-5)
    expected = {name: weight.grad.numpy() for name, weight in oracle.weights.items()}
    total = np.sqrt(sum((gradient**2).sum() for gradient in expected.values()))
    actual = run.state("exp_avg")
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        assert np.linalg.norm(actual[name] - gradient) < 1e-4 * np.linalg.norm(gradient) + 1e-6 * total, name


@pytest.mark.parametrize(("count", "width"), [(1, 3), (2, 1)])
@pytest.mark.parametrize(("axis", "kind"), [(0, "time"), (1, "freq")])
def test_spec_augment_zeroes_as_many_bands_as_asked_and_as_wide(
    shared_speech, half_trained, axis, kind, count, width
):
    """PyTorch scores every set of masks that the keys allow, and each step's loss must be that of one."""
    write_list(shared_speech.path / "corpus", "one", ["c"])
    masks = {
        "time_masks": 0,
        "freq_masks": 0,
        "freq_width": 1,
        f"{kind}_masks": count,
        f"{kind}_width": width,
    }
    run = shared_speech.train(
        "model.from=half",
        "data={train: corpus/one.lst, val: null}",
        "trainer={max_steps: 8, global_batch_size: 1}",
        f"speech.spec_augment={json.dumps({'start_step': 0, **masks})}",
        "optim.lr=0",
    )
    oracle = Recognizer(half_trained.state(), TOKENS, heads=2, stride=3)
    [(features, transcript)] = utterances(shared_speech, "one")
    size = features.shape[axis]
    bands = [range(first, first + w) for w in range(1, width + 1) for first in range(size - w + 1)]
    losses = {}
    for chosen in itertools.combinations_with_replacement(bands, count):
        zeroed = tuple(sorted(set().union(*chosen)))
        masked = features.copy()
        masked.swapaxes(0, axis)[list(zeroed)] = 0
        with torch.no_grad():
            losses[zeroed] = oracle.loss(masked, transcript).item()
    drawn = [min(losses, key=lambda zeroed: abs(losses[zeroed] - loss)) for loss in run.column("loss")]
    assert run.column("loss") == pytest.approx([losses[zeroed] for zeroed in drawn], rel=2e-6)
    assert max(map(len, drawn)) == count * width


def test_error_rates_and_transcripts_are_those_of_the_greedy_path(shared_speech, half_trained):
    oracle = Recognizer(half_trained.state(), TOKENS, heads=2, stride=3)
    features, transcripts = zip(*utterances(shared_speech, "test"), strict=True)
    heard = [oracle.letters(values) for values in features]
    expected = error_rates(heard, transcripts)
    assert 0 < expected["ter"] < 100

    evaluated = json.loads(
        shared_speech.call("eval", "tiny.yaml", "run.dir=half", "trainer.global_batch_size=2")[0]
    )
    whole_set = ("data.train=corpus/test.lst", "trainer={max_steps: 1, global_batch_size: 7}")
    trained = shared_speech.train("model.from=half", *whole_set).records("train")[0]
    for record in (half_trained.records("val")[-1], evaluated, trained):
        assert {name: record[name] for name in expected} == pytest.approx(expected)

    files = [path for path, _ in read_list(shared_speech.path / "corpus/test.lst")]
    stdout, stderr = shared_speech.call("transcribe", "half", *files, "--device", "cpu")
    assert stdout.splitlines() == [" ".join(letters.replace("|", " ").split()) for letters in heard]
    assert "step 30" in stderr
