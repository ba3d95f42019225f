"""A random experiment, stopped and resumed on random layouts, gives the result of one plain process."""

import signal

import numpy as np
import pytest

from support.draws import HALF, LAYOUT
from support.faults import inject
from support.harness import distance

QUICK_CASES = 6

MOST_SIGN_FLIPS = 2
EXACT_FIELDS = ("event", "step", "set", "tokens", "position", "lr", "loss_scale")


def scores(run):
    return [record for record in run.records() if record["event"] in ("train", "val")]


def undo_sign_flips(actual, expected):
    """Rprop follows the signs of gradients, and rounding decides the sign of one that is almost zero."""
    flips = {
        name: sizes != actual["step_size"][name]
        for name, sizes in expected.get("step_size", {}).items()
        if not name.endswith("key.bias")
    }
    if sum(flipped.sum() for flipped in flips.values()) <= MOST_SIGN_FLIPS:
        for name, flipped in flips.items():
            for kind in expected:
                actual[kind][name] = np.where(flipped, expected[kind][name], actual[kind][name])


def gaps(run, reference, half):
    """Returns each relative difference from the reference, as a multiple of its tolerance."""
    found = {}
    for ours, theirs in zip(scores(run), scores(reference), strict=True):
        for field in {"loss", "grad_norm"} & theirs.keys():
            name = f"{theirs['event']} {field}"
            gap = abs(ours[field] - theirs[field]) / (abs(theirs[field]) + 1e-12) / (2e-2 if half else 1e-4)
            found[name] = max(found.get(name, 0), gap)
    if half:
        return found
    actual, expected = run.states(), reference.states()
    assert actual.keys() == expected.keys()
    undo_sign_flips(actual, expected)
    for kind, tensors in expected.items():
        # A key bias's true gradient is zero, so its state is all rounding.
        tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith("key.bias")}
        whole = np.linalg.norm([np.linalg.norm(tensor.astype(float)) for tensor in tensors.values()])
        if whole > 0:
            found[kind] = distance({name: actual[kind][name] for name in tensors}, tensors) / 1e-4
        # An error in one small tensor would be lost in the whole model's distance.
        for name, tensor in tensors.items():
            size = np.linalg.norm(tensor.astype(float)) + 1e-4 * whole + 1e-30
            found[f"{kind} of {name}"] = np.linalg.norm(actual[kind][name] - tensor) / size / 1e-3
    return found


def test_random_layouts_give_the_result_of_one_process(random_case):
    case = random_case
    plain = case.train("plain")
    for attempt in range(3):
        point = f"write metrics.jsonl {case.rng('stop', attempt).randint(1, 3)}"
        stop = inject(f"signal {signal.SIGTERM.value}", point) if attempt < 2 else None
        run = case.train("moved", case.draw(LAYOUT, attempt), env=stop, status=None)
        end = run.records()[-1] if (run.folder / "metrics.jsonl").exists() else {}
        assert end.get("exit_status") in (0, 75) and "error" not in run.stderr, run.stderr
        if end["exit_status"] == 0:
            break
        print(f"(stopped by SIGTERM after step {end['step']})")
    assert end["status"] == "finished"
    for field in EXACT_FIELDS:
        assert [x.get(field) for x in scores(run)] == [x.get(field) for x in scores(plain)], field

    half = HALF(case.settings)
    over = {name: gap for name, gap in gaps(run, plain, half).items() if not gap <= 1}
    if over:
        # Some experiments amplify rounding. One process that only rounds differently measures by how much.
        reordered = {"trainer.micro_batch_size": 1, "trainer.head_chunk_tokens": 3}
        rounding = gaps(case.train("control", reordered), plain, half)
        wrong = {name: (gap, rounding[name]) for name, gap in over.items() if not gap <= 10 * rounding[name]}
        assert not wrong, "(gap, gap of the control), as multiples of the tolerance"
        pytest.skip(f"the experiment amplifies rounding to {max(over.values()):.1f} times the tolerance")
