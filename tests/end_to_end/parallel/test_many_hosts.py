"""Jobs on two hosts, which are network namespaces joined by a virtual cable, and restarts."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.harness import ROOT, Run, outcome
from support.processes import children_of, killed_on_exit, wait_for_steps, wait_until

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
OVER_THE_CABLE = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "cable"}
ENDLESS = "trainer.max_steps=1e6"


class Host:
    """A network and a host name of its own, which last as long as the process that holds them."""

    def __init__(self, name, stack):
        # UCX finds its network devices in /sys.
        script = f"mount -t sysfs sysfs /sys && hostname {name} && ip link set lo up && echo up && exec cat"
        command = ["unshare", "--net", "--uts", "--mount", "--propagation=private", "sh", "-c", script]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(killed_on_exit(holder))
        if holder.stdout.readline() != "up\n":
            pytest.skip("making a network namespace needs CAP_SYS_ADMIN")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount", "--wd=."]

    def ip(self, arguments, check=True):
        return subprocess.run([*self.enter, "ip", *arguments.split()], check=check).returncode

    def is_linked(self):
        return Path(f"/proc/{self.pid}/root/sys/class/net/cable/operstate").read_text() == "up\n"


@pytest.fixture
def hosts():
    if not all(map(shutil.which, ["unshare", "nsenter", "ip", "hostname"])):
        pytest.skip("needs unshare, nsenter, ip and hostname")
    with ExitStack() as stack:
        pair = [Host(name, stack) for name in ("alpha", "beta")]
        if pair[0].ip(f"link add name cable type veth peer name cable netns {pair[1].pid}", check=False):
            pytest.skip("this kernel has no virtual Ethernet")
        for host, address in zip(pair, ADDRESSES, strict=True):
            host.ip(f"address add {address}/24 dev cable")
            host.ip("link set cable up")
        # The kernel takes up to a second to see a carrier, and UCX passes over a device without one.
        wait_until(lambda: all(host.is_linked() for host in pair))
        yield pair


@pytest.fixture
def start(workspace):
    """Starts `trainer train` on the run in `run`, and kills it when the test ends."""
    with ExitStack() as stack:

        def starter(*arguments, env=None, **options):
            process = workspace.start("train", "tiny.yaml", "run.dir=run", *arguments, env=env, **options)
            return stack.enter_context(killed_on_exit(process))

        yield starter


def start_nodes(start, hosts, *arguments, env=None):
    flags = ["--nnodes", 2, "--master-addr", ADDRESSES[0], "--node-rank"]
    env = OVER_THE_CABLE | (env or {})
    return [start(*arguments, *flags, rank, launcher=host.enter, env=env) for rank, host in enumerate(hosts)]


def finish(workspace, processes, status=0):
    runs = [Run(workspace.path / "run", *process.communicate(timeout=180)) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(runs), runs
    return runs


def test_two_hosts_train_as_two_ranks_on_one(workspace, start, hosts, two_ranks):
    first, second = finish(workspace, start_nodes(start, hosts, env={"TRAINER_JOB_TOKEN": "secret"}))
    assert outcome(first) == two_ranks
    assert first.stderr + second.stderr + second.stdout == ""


def test_a_cut_link_ends_both_hosts_with_a_message(workspace, start, hosts):
    nodes = start_nodes(start, hosts, ENDLESS, env={"TRAINER_HEARTBEAT_TIMEOUT": "2"})
    wait_for_steps(nodes[0])
    hosts[1].ip("link set cable down")
    first, second = finish(workspace, nodes, status=1)
    assert first.stderr.startswith("error: rank 1 on beta: sent no heartbeat for 2 s")
    assert second.stderr.startswith("error: rank 0 on alpha: sent no heartbeat for 2 s")
    assert first.stderr.count("error: ") == second.stderr.count("error: ") == 1
    assert first.records()[-1]["status"] == "failed"


LONGER = ["trainer.max_steps=300", "trainer.log_every_n_steps=1", "checkpoint.every_n_steps=20"]


def kill_a_rank_after_a_save(leader, launcher, folder):
    while not list(folder.glob("checkpoints/step-????????")):
        assert leader.stdout.readline()
    os.kill(children_of(launcher)[-1], signal.SIGKILL)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_restart_goes_on_from_the_checkpoint_and_obeys_fresh_once(workspace, start, ranks):
    settings = [*LONGER, f"trainer.devices={ranks}"]
    expected = outcome(workspace.train(*settings, name="run"))
    job = start(*settings, "--fresh", "--max-restarts", 1)
    wait_for_steps(job)
    kill_a_rank_after_a_save(job, job, workspace.path / "run")
    (run,) = finish(workspace, [job])
    assert f"rank {ranks - 1} on " in run.stderr
    assert "restart 1 of 1" in run.stderr
    assert "resuming at step" in run.stdout
    assert outcome(run) == expected
    assert len(list(workspace.path.glob("run*"))) == 2


def test_a_job_that_fails_before_fresh_is_obeyed_never_resumes_the_old_run(workspace, start):
    workspace.train(name="run")
    os.mkfifo(workspace.path / "pipe.yaml")
    # The launcher reads the config; its rank then waits at the pipe until it is taken for hung.
    arguments = ["train", "pipe.yaml", "run.dir=run", "--fresh", "--max-restarts", 1]
    with killed_on_exit(workspace.start(*arguments, env={"TRAINER_STALL_TIMEOUT": "1"})) as job:
        (workspace.path / "pipe.yaml").write_text((workspace.path / "tiny.yaml").read_text())
        (run,) = finish(workspace, [job], status=1)
    assert "made no progress" in run.stderr
    assert "no restart: the job failed before --fresh had moved run aside" in run.stderr


def test_two_hosts_restart_together(workspace, start, hosts):
    nodes = start_nodes(start, hosts, *LONGER, "--max-restarts", 1)
    kill_a_rank_after_a_save(nodes[0], nodes[1], workspace.path / "run")
    first, second = finish(workspace, nodes)
    assert "error: rank 1 on beta: the process died" in first.stderr
    assert "error: rank 1 on beta: killed by signal 9" in second.stderr
    assert outcome(first) == outcome(workspace.train(*LONGER, "trainer.devices=2"))


def srun_variables(rank):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}
    step |= {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_STEP_NODELIST": "192.0.2.[1-2]"}
    return OVER_THE_CABLE | step | {"SLURM_PROCID": str(rank), "SLURM_NODEID": str(rank)}


@pytest.mark.parametrize(("flags", "launcher"), [([], "srun"), (["--nnodes", 2], "trainer")])
def test_srun_tasks_on_two_hosts_are_ranks_or_launchers(workspace, start, hosts, two_ranks, flags, launcher):
    tasks = [start(*flags, launcher=host.enter, env=srun_variables(rank)) for rank, host in enumerate(hosts)]
    first, _ = finish(workspace, tasks)
    assert ("started by srun" in first.stdout) == (launcher == "srun")
    assert outcome(first) == two_ranks


def test_mpirun_on_two_hosts(workspace, start, hosts, two_ranks):
    shell = workspace.path / "remote-shell"
    shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(hosts[1].enter)} sh -c "$*"\n')
    shell.chmod(0o755)
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", ",".join(ADDRESSES)]
    mpirun += ["--prtemca", "plm_ssh_agent", shell, "-x", f"MASTER_ADDR={ADDRESSES[0]}"]
    (run,) = finish(workspace, [start(launcher=[*hosts[0].enter, *mpirun], env=OVER_THE_CABLE)])
    assert "started by mpirun" in run.stdout
    assert outcome(run) == two_ranks


@pytest.mark.long
def test_torchrun_on_two_hosts(workspace, start, hosts, two_ranks):
    torchrun = ["torchrun", "--no-python", "--nnodes=2", f"--master-addr={ADDRESSES[0]}"]
    agents = [
        start(launcher=[*host.enter, *torchrun, f"--node-rank={rank}"], env=OVER_THE_CABLE)
        for rank, host in enumerate(hosts)
    ]
    first, _ = finish(workspace, agents)
    assert "started by torchrun" in first.stdout
    assert outcome(first) == two_ranks


def test_a_job_on_one_host_listens_on_no_network(start, hosts):
    job = start(ENDLESS, "trainer.devices=2", launcher=hosts[0].enter)
    wait_for_steps(job)
    tables = [Path(f"/proc/{job.pid}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    assert {row.split()[1].split(":")[0] for row in rows} == {"0100007F"}


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_ranks_follow_a_killed_mpirun(start, hosts):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    job = start(ENDLESS, launcher=[*hosts[0].enter, *mpirun])
    wait_for_steps(job)
    lists = Path(f"/proc/{job.pid}/task").glob("*/children")
    ranks = [int(pid) for children in lists for pid in children.read_text().split()]
    assert len(ranks) == 2
    job.kill()
    try:
        wait_until(lambda: not any(map(is_running, ranks)), seconds=60)
    finally:
        for pid in filter(is_running, ranks):
            os.kill(pid, signal.SIGKILL)


def test_launcher_flags_and_timeouts_are_checked(workspace):
    def error_with(*flags, env=None):
        return workspace.call("train", "tiny.yaml", *flags, env=env, status=2)[1]

    unset = {"MASTER_ADDR": ""}
    assert "needs --node-rank" in error_with("--nnodes", 2)
    assert "needs --master-addr" in error_with("--nnodes", 2, "--node-rank", 1, env=unset)
    assert "--node-rank 2 needs --nnodes above it, not 2" in error_with("--nnodes", 2, "--node-rank", 2)
    assert "--master-port must be" in error_with("--master-port", 70000)
    assert "but srun has started 2 ranks" in error_with("--max-restarts", 1, env=srun_variables(1))
    for name, value in [("STALL", "10m"), ("HEARTBEAT", "-1"), ("HEARTBEAT", "nan"), ("JOIN", "0")]:
        error = error_with("trainer.devices=2", env={f"TRAINER_{name}_TIMEOUT": value})
        assert error.count(f'TRAINER_{name}_TIMEOUT="{value}" is no timeout') == 1


@pytest.mark.parametrize(
    ("statuses", "requeues"),
    [([75, 0], 1), ([2], 0), ([3], 0), ([1, 137, 1, 1], 3), ([1, 1, 1, 75, 1], 5)],
)
def test_the_slurm_script_requeues_stops_and_a_few_failures(tmp_path, statuses, requeues):
    for name, body in [("srun", 'echo "$@"; exit "$STATUS"'), ("scontrol", 'echo "scontrol $*"')]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    output = ""
    for status in statuses:
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "STATUS": str(status)}
        command = [ROOT / "configs/slurm.sh", "run.yaml", "optim.lr=1"]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert result.returncode == status
        output += result.stdout
    assert output.count("trainer train run.yaml optim.lr=1") == len(statuses)
    assert output.count("scontrol requeue 7") == requeues
