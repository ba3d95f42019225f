"""Whole runs under each launcher, and the choice of device."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from support.harness import ROOT, SIMULATED, TRAINER, Run, needs_simulator, outcome
from support.processes import children_of, finish_tasks, running, srun_tasks

ISOLATE = [sys.executable, ROOT / "tests/end_to_end/support/isolate.py"]
MPIRUN = [*ISOLATE, "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
TORCHRUN = [*ISOLATE, "torchrun", "--no-python", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]

without_gpu = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_mpirun_needs_no_mpi_library(workspace, two_ranks):
    run = workspace.train(launcher=[*MPIRUN, "-n", "2"])
    assert run.stdout.count("2 data-parallel, started by mpirun") == 1
    assert outcome(run) == two_ranks
    assert b"libmpi" not in TRAINER.read_bytes()


def test_torchrun_keeps_its_port_and_its_one_thread_default_is_ignored(workspace, two_ranks):
    run = workspace.train(launcher=[*TORCHRUN, "--master-port", str(free_port())])
    assert "started by torchrun" in run.stdout
    assert outcome(run) == two_ranks
    alone = workspace.train("trainer.threads=auto", env={"OMP_NUM_THREADS": "1"})
    assert alone.stdout.splitlines()[1] == workspace.train("trainer.threads=auto").stdout.splitlines()[1]


def srun(workspace, arguments_by_rank, status=0):
    """Returns all that the tasks print."""
    with srun_tasks(workspace, arguments_by_rank) as tasks:
        return "".join(finish_tasks(tasks, status))


def test_srun_ranks_share_the_leaders_variables(workspace, two_ranks):
    overrides = ["run.dir=rank-${env:SLURM_PROCID}", "model.dropout=0.${env:SLURM_PROCID}"]
    assert "started by srun" in srun(workspace, [overrides] * 2)
    assert [folder.name for folder in workspace.path.glob("rank-*")] == ["rank-0"]
    assert outcome(Run(workspace.path / "rank-0")) == two_ranks


def test_ranks_with_different_configs_are_refused_once(workspace):
    output = srun(workspace, [["optim.lr=1"], ["optim.lr=2"]], status=2)
    assert output.count("rank 1 has another config than rank 0") == 1


def test_a_config_error_under_a_launcher_is_printed_once(workspace):
    assert srun(workspace, [["optim.lrr=1"]] * 2, status=2).count("unknown key") == 1


def test_two_jobs_run_side_by_side(workspace, two_ranks):
    jobs = {name: workspace.start("tiny.yaml", f"run.dir={name}", "trainer.devices=2") for name in "ab"}
    for name, job in jobs.items():
        assert outcome(Run(workspace.path / name, *job.communicate(timeout=120))) == two_ranks


def test_a_dead_rank_ends_the_run_with_a_record(workspace):
    with running(workspace, "trainer={devices: 2, max_steps: 1e6}") as (job, run):
        os.kill(children_of(job)[-1], signal.SIGKILL)
        run.stdout, run.stderr = job.communicate(timeout=60)
    assert job.returncode == 1
    assert "rank 1" in run.stderr
    assert run.records()[-1]["status"] == "failed"


@without_gpu
def test_auto_takes_the_cpu_and_cuda_never_does(workspace):
    assert "device     cpu: " in workspace.train("trainer.device=auto").stdout
    run = workspace.train("trainer.device=cuda", status=1)
    assert "driver" in run.stderr or "build" in run.stderr
    assert not run.folder.exists()


@needs_simulator
def test_gpus_are_counted_and_chosen(workspace):
    options = {"program": SIMULATED, "env": {"CUDA_SIM_DEVICES": "2"}}
    small = [
        "trainer.device=auto",
        "trainer.max_steps=1",
        "model.num_layers=1",
        "trainer.global_batch_size=2",
    ]
    run = workspace.train(*small, **options)
    assert "2 data-parallel" in run.stdout
    assert "precision  bf16" in run.stdout
    assert "1 rank" in workspace.train(*small, "trainer.devices=[1]", **options).stdout
    assert "asks for 3 GPUs, but 2" in workspace.refusal(*small, "trainer.devices=3", **options)
    workspace.refusal(*small, "trainer.devices=[2]", **options)
    idle = workspace.train(*small, launcher=[*MPIRUN, "-n", "1"], **options)
    assert "leaves 1 of its 2 GPUs idle" in idle.stderr


def test_the_selftest_checks_collectives_between_ranks(workspace):
    stdout, _ = workspace.call(
        "selftest", "--device", "cpu", "--devices", "2", "--quick", "--filter", "all_reduce"
    )
    assert stdout.endswith(" passed, 0 failed\n")
