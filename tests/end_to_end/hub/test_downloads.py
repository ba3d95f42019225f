"""Downloads that break, are stopped, run at once, or meet a server that cannot be trusted."""

import fcntl
import json
import signal
import ssl
import subprocess
import threading
from dataclasses import replace

import pytest

from support.harness import Run, outcome, snapshot
from support.hub_mock import Answer, MockHub, etag_of
from support.processes import DEADLINE_SECONDS, finish_tasks, killed_on_exit, srun_tasks, wait_until

MODEL = "acme/tiny-0.1"
FROM = f"model={{from: {MODEL}, num_layers: null, hidden_size: null, num_attention_heads: null}}"
WEIGHTS = "storage GET .*model.safetensors"
TOKEN = "hf_0123456789secret"


def with_headers(**headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda answer: replace(answer, headers=answer.headers | named)


def busy(status):
    return lambda _: Answer(status, {"Retry-After": 0})


def cached_weights(hub):
    return [path.read_bytes() for path in hub.cache.glob("*/snapshots/*/model.safetensors")]


def partial_sizes(hub):
    return [path.stat().st_size for path in hub.cache.glob("*/blobs/*.incomplete")]


def export(workspace, **options):
    return workspace.call("export", MODEL, "out", "--force", **options)[1]


def test_failures_are_retried_and_a_broken_download_goes_on(workspace, hub, model_files):
    for pattern, status in [("revision", 429), ("tree", 500), ("HEAD .*config", 502), (WEIGHTS, 504)]:
        hub.change(pattern, busy(status), times=1)
    # Each attempt brings a little, so there may be more of them than there are retries.
    hub.change(WEIGHTS, lambda answer: replace(answer, sent=1000) if answer.body else answer, times=8)
    stderr = export(workspace)
    assert stderr.count("trying again") == 4 + 7
    ranges = [request.headers.get("Range") for request in hub.seen(WEIGHTS)]
    assert ranges == [None, None, *(f"bytes={1000 * count}-" for count in range(1, 8))]
    assert (cached_weights(hub), partial_sizes(hub)) == ([model_files["model.safetensors"]], [])


def test_when_the_retries_run_out_the_next_command_goes_on(workspace, hub, model_files):
    hub.change(WEIGHTS, lambda answer: replace(answer, sent=1000), times=1)
    hub.change(WEIGHTS, lambda answer: busy(503)(answer) if answer.status == 206 else answer)
    assert "HTTP status 503, after 6 tries" in export(workspace, status=1)
    assert (cached_weights(hub), partial_sizes(hub), list(hub.cache.glob("*/refs/*"))) == ([], [1000], [])

    # This server ignores the range, and sends the whole file.
    hub.changes.clear()
    hub.change(WEIGHTS, lambda _: Answer(body=model_files["model.safetensors"]))
    assert "warning" not in export(workspace)
    assert cached_weights(hub) == [model_files["model.safetensors"]]


def test_a_server_that_falls_silent_is_asked_again(workspace, hub, model_files):
    never = threading.Event()
    hub.change("revision", lambda answer: replace(answer, sent=0, hold=never), times=1)
    assert "Timeout was reached; trying again" in export(workspace, env={"HF_HUB_ETAG_TIMEOUT": "1"})
    never.set()


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_a_file_with_the_wrong_hash_is_never_used(workspace, hub, model_files, file):
    def damage(answer):
        return replace(answer, body=answer.body[:-1] + b"?") if answer.status == 200 else answer

    hub.change(f"GET .*{hub.commit}/{file}", damage)
    assert f"{file} arrived damaged" in workspace.command_error("export", MODEL, "out", writes_no="out")
    assert list(hub.cache.glob(f"*/blobs/{etag_of(file, model_files[file])}*")) == []

    hub.changes.clear()
    blobs = next(hub.cache.glob("*/blobs"))
    (blobs / f"{etag_of(file, model_files[file])}.incomplete").write_bytes(b"left by a crash")
    assert "downloading it again" in export(workspace)
    assert cached_weights(hub) == [model_files["model.safetensors"]]


@pytest.mark.parametrize(("number", "ranks", "status"), [(signal.SIGTERM, 2, 75), (signal.SIGKILL, 1, -9)])
def test_a_signal_stops_a_download_and_the_next_run_resumes_it(workspace, hub, number, ranks, status):
    never = threading.Event()
    hub.change(WEIGHTS, lambda answer: replace(answer, sent=2000, hold=never), times=1)
    with killed_on_exit(
        workspace.start("tiny.yaml", FROM, "run.dir=run", f"trainer.devices={ranks}")
    ) as process:
        wait_until(lambda: partial_sizes(hub) == [2000] and hub.seen(WEIGHTS))
        process.send_signal(number)
        _, stderr = process.communicate(timeout=DEADLINE_SECONDS)
    never.set()
    assert process.returncode == status, stderr
    assert not (workspace.path / "run").exists()
    workspace.train(FROM)
    assert [request.headers.get("Range") for request in hub.seen(WEIGHTS)] == [None, "bytes=2000-"]


def test_ranks_and_jobs_download_once_and_outlast_the_stall_timeout(workspace, hub):
    go = threading.Event()
    hub.change(WEIGHTS, lambda answer: replace(answer, sent=2000, hold=go), times=1)
    job = workspace.start(
        "tiny.yaml", FROM, "run.dir=run", "trainer.devices=2", env={"TRAINER_STALL_TIMEOUT": "4"}
    )
    with killed_on_exit(job):
        wait_until(lambda: hub.seen(WEIGHTS))
        with killed_on_exit(workspace.start("export", MODEL, "out")) as other:
            next(line for line in other.stderr if "waiting for another process" in line)
            threading.Timer(5, go.set).start()  # This delay is the test's input.
            assert [process.wait(DEADLINE_SECONDS) for process in (job, other)] == [0, 0], job.stderr.read()
    assert len(hub.downloads()) == len(set(hub.downloads()))
    assert len(hub.seen("revision")) == 2


def test_a_rank_with_a_cache_of_its_own_takes_the_leaders_commit(workspace, hub, model_files):
    expected = outcome(workspace.train(FROM, "trainer.devices=2"))
    first = json.dumps({"sha": hub.commit}).encode()
    hub.publish(MODEL, {"config.json": b"a later commit"})
    hub.change("revision", lambda _: Answer(body=first), times=1)
    (workspace.path / "second").mkdir()
    workspace.environment["HF_HUB_CACHE"] = "own-cache"
    shared = [FROM, f"run.dir={workspace.path}/run", f"data.train={workspace.path}/input.txt"]
    with srun_tasks(workspace, [shared, shared], folders=(".", "second")) as tasks:
        finish_tasks(tasks, 0)
    assert outcome(Run(workspace.path / "run")) == expected
    assert len(hub.seen(WEIGHTS)) == 3


def test_the_lock_of_huggingface_hub_is_waited_for(workspace, hub, model_files):
    lock = hub.cache / f".locks/models--acme--tiny-0.1/{etag_of('', model_files['config.json'])}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with killed_on_exit(workspace.start("export", MODEL, "out")) as process:
            next(
                line
                for line in process.stderr
                if "waiting for another process to download config.json" in line
            )
            assert hub.downloads() == []
            held.close()
            assert process.wait(DEADLINE_SECONDS) == 0


@pytest.mark.parametrize("place", ["HF_TOKEN", "file"])
def test_the_token_goes_only_to_the_hub_and_is_written_nowhere(workspace, hub, place):
    hub.private[MODEL] = TOKEN
    assert "or is private" in workspace.refusal(FROM)
    if place == "file":
        hub.cache.parent.mkdir()
        (hub.cache.parent / "token").write_text(f"{TOKEN}\n")
    else:
        workspace.environment["HF_TOKEN"] = TOKEN
    hub.requests.clear()
    hub.change(WEIGHTS, lambda _: Answer(503, {"Retry-After": 0, "X-Error-Message": TOKEN}), times=1)
    # A renamed repository redirects within the hub, and the token must follow.
    moved = Answer(307, {"Location": f"/api/models/{MODEL}/revision/main?moved"})
    hub.change("revision", lambda _: moved, times=1)
    run = workspace.train(FROM)
    assert {(request.server, request.headers.get("Authorization")) for request in hub.requests} == {
        ("hub", f"Bearer {TOKEN}"),
        ("storage", None),
    }
    written = [content for path, content in snapshot(workspace.path).items() if path.name != "token"]
    for secret in (TOKEN, "signature=signed"):
        assert not any(secret.encode() in text for text in [*written, (run.stdout + run.stderr).encode()])


def test_a_token_cannot_add_a_header(workspace, hub):
    stderr = export(workspace, env={"HF_TOKEN": f"{TOKEN}\r\nX-Other: 1"}, status=2)
    assert "HF_TOKEN: the token holds" in stderr and TOKEN not in stderr and hub.requests == []


def listing(path):
    return lambda _: Answer(body=json.dumps([{"type": "file", "path": path, "size": 1}]).encode())


def test_nothing_that_a_server_sends_leaves_the_cache_or_grows_without_limit(workspace, hub, model_files):
    outside = workspace.path / "outside"
    again = f"/api/models/{MODEL}/revision/main"
    longer = model_files["model.safetensors"] + b"more"
    before = set(workspace.path.rglob("*"))
    for pattern, edit, cause in [
        ("tree", listing("../../../../../outside"), "not a plain path within the cache"),
        ("tree", listing(str(outside)), "not a plain path within the cache"),
        ("tree", lambda _: Answer(body=b"<html>Sign in</html>"), "not valid JSON"),
        ("tree", lambda _: Answer(body=b" " * 17_000_000), "longer than 16"),
        ("revision", lambda _: Answer(body=b'{"sha": "../../../../outside"}'), "is no commit"),
        ("revision", lambda _: Answer(302, {"Location": again}), "redirects without end"),
        ("revision", lambda _: Answer(302, {"Location": f"file://{workspace.path}/input.txt"}), "not HTTP"),
        ("HEAD .*config", with_headers(ETag='"../../../../outside"'), "is no hash"),
        ("HEAD .*safetensors", with_headers(X_Linked_Size=-5), "no credible size"),
        ("HEAD .*safetensors", with_headers(X_Linked_Size=2**42), "the download needs 4"),
        (WEIGHTS, lambda _: Answer(body=longer), "sends more than"),
        (WEIGHTS, lambda _: Answer(206, {"Content-Range": "bytes 7-8/9"}, b"ab"), "another range"),
    ]:
        hub.changes.clear()
        hub.change(pattern, edit)
        assert cause in export(workspace, status=2)
        assert cached_weights(hub) == []

    hub.changes.clear()
    index = json.dumps({"weight_map": {"a": "../../../../../outside"}}).encode()
    hub.publish(MODEL, {"config.json": model_files["config.json"], "model.safetensors.index.json": index})
    assert "which is no file of this folder" in export(workspace, status=2)
    made = set(workspace.path.rglob("*")) - before
    assert [path for path in made if not path.is_relative_to(hub.cache)] == [hub.cache.parent]


def test_https_needs_a_trusted_certificate_and_stays_https(workspace, hub, model_files):
    pem = workspace.path / "own.pem"
    key = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        workspace.path / "key",
    ]
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, workspace.path / "key")
    with MockHub(hub.cache, tls) as secure:
        secure.publish(MODEL, model_files)
        workspace.environment |= secure.environment
        assert "SSL_CERT_FILE" in export(workspace, status=2)
        workspace.environment["SSL_CERT_FILE"] = str(pem)
        secure.change("revision", lambda _: Answer(302, {"Location": hub.hub.url}), times=1)
        assert "from HTTPS to plain HTTP" in export(workspace, status=2)
        export(workspace)
    assert (cached_weights(hub), hub.requests) == ([model_files["model.safetensors"]], [])


def test_libcurl_is_loaded_only_for_a_request(workspace, hub):
    assert "libcurl.so" in export(workspace, env={"LD_DEBUG": "files"})
    stderr = workspace.call("export", f"{MODEL}@{hub.commit}", "again", env={"LD_DEBUG": "files"})[1]
    assert "libcurl.so" not in stderr
