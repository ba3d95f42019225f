"""What of tools/gpu-check can be tested without a GPU: its bundle, and how it reports failure."""

import json
import math
import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from gpu_check import cli, stages, training
from gpu_check.session import Setup

ROOT = Path(__file__).parents[2]
TRAINER = ROOT / "bazel-bin/trainer/trainer"
SIMULATED_TRAINER = ROOT / "bazel-bin/tests/end_to_end/simulated_trainer"


def run(*command, cwd, **variables):
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def verdicts(folder):
    report = json.loads((folder / "gpu-check.json").read_text())
    return report["passed"], {stage["name"]: stage["status"] for stage in report["stages"]}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    result = run(ROOT / "tools/gpu-check", "--trainer", TRAINER, "--bundle", "b.tar.gz", cwd=folder)
    assert result.returncode == 0, result.stderr
    with tarfile.open(folder / "b.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "trainer-gpu-check"


def test_the_bundle_is_small_and_trains_on_two_ranks_without_the_build_environment(bundle, tmp_path):
    assert (bundle.parent / "b.tar.gz").stat().st_size < 60 << 20
    settings = [
        "trainer.device=cpu",
        "trainer.devices=2",
        "trainer.max_steps=1",
        "trainer.global_batch_size=2",
    ]
    settings += ["trainer.limit_val_batches=1", "expect=null", f"run.dir={tmp_path / 'run'}"]
    trace = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    result = run(bundle / "bin/trainer", "train", "configs/ci-smoke.yaml", *settings, cwd=bundle, **trace)
    assert result.returncode == 0, result.stderr

    logs = [path.read_text() for path in tmp_path.glob("loader.*")]
    loaded = {path for log in logs for path in re.findall(r"calling init: (.*)", log)}
    assert any(path.startswith(str(bundle)) and "libucc_tl_ucp" in path for path in loaded)
    assert not [path for path in loaded if "/envs/build-" in path]


def test_the_bundle_fails_clearly_with_no_gpu(bundle, tmp_path):
    result = run(bundle / "tools/gpu-check", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert re.search(r"device +failed .*status 1.*(driver|GPU|CUDA)", result.stdout)
    assert verdicts(tmp_path) == (False, {"device": "failed"})


def test_libraries_are_found_in_pytorch_s_wheels(tmp_path):
    (tmp_path / "nvidia/cudnn/lib").mkdir(parents=True)
    layout = ROOT / "tools/gpu_check/layout.py"
    result = run(sys.executable, layout, cwd=tmp_path, PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH="/driver")
    assert result.stdout.strip().split(":")[1:3] == [str(tmp_path / "nvidia/cudnn/lib"), "/driver"]


def test_it_carries_on_after_a_failed_stage(tmp_path):
    trainer = script(tmp_path / "trainer", 'case "$*" in *--huge*) echo "7 passed, 1 failed"; exit 1;; esac')
    options = ("--trainer", trainer, "--gpus=1", "--only=selftest,ranks,timing")
    assert run(ROOT / "tools/gpu-check", *options, cwd=tmp_path).returncode == 1
    expected = {"device": "passed", "selftest": "failed", "ranks": "skipped", "timing": "passed"}
    assert verdicts(tmp_path) == (False, expected)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("9 passed, 0 failed\n========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", 0),
        ("9 passed, 0 failed\n========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)", 1),
        ("========= ERROR SUMMARY: 0 errors", 1),
    ],
)
def test_a_sanitizer_must_see_the_whole_selftest_and_report_nothing(tmp_path, output, status):
    script(tmp_path / "compute-sanitizer", f"echo '{output}'")
    options = ("--trainer", script(tmp_path / "trainer", ""), "--only=racecheck")
    result = run(ROOT / "tools/gpu-check", *options, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert result.returncode == status


def test_a_stage_that_hangs_is_ended(tmp_path):
    setup = Setup(script(tmp_path / "trainer", "sleep 600"), gpus=1, compile_baseline=False)
    result = cli.run_stage(stages.DEVICE, setup, deadline=time.monotonic())
    assert (result.status, result.summary) == ("failed", "trainer ran out of time")


@pytest.mark.long
@pytest.mark.skipif(not SIMULATED_TRAINER.exists(), reason="the simulator needs a CUDA toolkit")
@pytest.mark.parametrize("body", [training.parity, training.features, training.ranks])
def test_the_training_stages_pass_in_the_simulator(body, monkeypatch):
    monkeypatch.setenv("CUDA_SIM_DEVICES", "2")
    monkeypatch.setitem(training.CONFIG["model"], "hidden_size", 32)
    monkeypatch.setitem(training.CONFIG["data"], "seq_length", 8)
    setup = Setup(SIMULATED_TRAINER, gpus=2, compile_baseline=False)
    result = cli.run_stage(stages.Stage("stage", 1800, body), setup, deadline=math.inf)
    assert result.status == "passed", result
