"""CPU ranks on a host that is short of shared memory, or whose collectives fail."""

import subprocess

import pytest

from support.harness import assert_close

PRIVATE = ["unshare", "--map-root-user", "--mount", "--ipc"]


def confined(setup):
    """A launcher whose /dev/shm and System V memory are its own, and are first changed by `setup`."""
    if subprocess.run([*PRIVATE, "sh", "-c", setup], capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces")
    return [*PRIVATE, "sh", "-c", f'{setup} && exec "$0" "$@"']


@pytest.mark.parametrize(
    ("mount", "layout"),
    [
        ("size=1m", ["trainer.devices=2"]),
        ("ro", ["trainer.devices=2", "parallel.tensor=2"]),  # A read-only mount shows that it is unused.
        pytest.param("size=64m", ["trainer.devices=16"], marks=pytest.mark.long),
    ],
)
def test_ranks_need_no_room_in_dev_shm(workspace, mount, layout):
    launcher = confined(f"mount -t tmpfs -o {mount} tmpfs /dev/shm")
    assert_close(workspace.train(*layout, launcher=launcher), workspace.train())


@pytest.mark.parametrize("settings", [{}, pytest.param({"UCC_LOG_LEVEL": "fatal"}, marks=pytest.mark.long)])
def test_a_collective_that_reaches_no_peer_ends_the_run(workspace, settings):
    """UCC reports an all-reduce that reached no peer as complete, so the trainer must notice by itself."""
    unreachable = {"UCX_TLS": "self", **settings}
    run = workspace.train("trainer.devices=2", "checkpoint.at_end=false", env=unreachable, status=1)
    assert "UCC cannot complete an all-reduce" in run.stderr
    assert "unreachable" in run.stderr.splitlines()[-1]
    assert "ERROR" not in run.stdout
    assert run.records("train") == []


@pytest.mark.long
def test_a_limit_on_system_v_memory_is_named_before_the_first_step(workspace):
    launcher = confined("echo 100 > /proc/sys/kernel/shmall")
    run = workspace.train("trainer.devices=2", launcher=launcher, status=1)
    assert "limits on shared memory" in run.stderr.splitlines()[-1]
    assert not run.folder.exists()
