"""`trainer report`: the table, the JSON, and the page as a real browser shows it."""

import html
import json
import re
import shutil
import subprocess

import pytest

from support.harness import ROOT
from support.reports import MARKUP, report, train_record, write_run

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])), None)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="install Chromium or Chrome to test the page")


def browse(page, probe):
    """Runs the JavaScript function body `probe` in the drawn page, which must raise no error."""
    before = "<script>var errors = []; onerror = (message) => errors.push(message)</script>"
    after = f"""<script>document.body.replaceChildren(Object.assign(document.createElement("pre"),
        {{textContent: JSON.stringify([(() => {{ {probe} }})(), errors])}}))</script>"""
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text().replace("<title>", before + "<title>", 1) + after)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={page.parent / 'profile'}"]
    shown = subprocess.run(
        [CHROMIUM, *options, "--dump-dom", probed.as_uri()],
        capture_output=True,
        text=True,
        timeout=200,
        check=True,
    )
    result, errors = json.loads(html.unescape(re.search("<pre>(.*)</pre></body>", shown.stdout, re.S)[1]))
    assert errors == []
    return result


def test_real_runs_are_ranked_with_the_keys_that_differ(workspace):
    runs = {
        rate: workspace.train(f"optim.lr={rate}", "data.val_fraction=0.1", name=f"sweep/{rate}")
        for rate in (0, 0.01)
    }
    rows = report(workspace, "sweep")
    assert [(row["rank"], row["run"]) for row in rows] == [(1, "sweep/0.01"), (2, "sweep/0")]
    for row, rate in zip(rows, (0.01, 0), strict=True):
        losses = runs[rate].column("loss")
        assert (row["status"], row["step"], row["differing_keys"]) == ("finished", 4, {"optim.lr": rate})
        assert (row["last_loss"], row["best_loss"]) == (losses[-1], min(losses))
        assert row["best_val_loss"] == runs[rate].column("loss", "val")[-1]
        assert row["tokens_per_second"] == pytest.approx(
            sum(sorted(runs[rate].column("tokens_per_second"))[1:3]) / 2
        )
    header, first, *_ = workspace.call("report", "sweep/0/", "sweep/0.01", "sweep/0")[0].splitlines()
    assert header.endswith("optim.lr")
    assert first.split()[:4] == ["sweep/0.01", "finished", "4", f"{rows[0]['last_loss']:.4f}"]


def test_the_order_of_a_sweep(workspace):
    write_run(workspace, "runs/blown", [3, None], [(1, "a", 0.1)], status="diverged")
    write_run(workspace, "runs/unvalidated", [3, 0.5], status=None)
    write_run(workspace, "runs/overfitted", [3, 1], [(1, "a", 2), (2, "a", 4), (2, "b", 9)])
    write_run(workspace, "runs/steady", [3, 2], [(1, "a", None), (2, "a", 3), (2, "b", 8)], status="stopped")
    write_run(workspace, "runs/unborn", [], status=None)
    rows = report(workspace, "runs")
    assert [(row["run"][5:], row["status"]) for row in rows] == [
        ("overfitted", "finished"),
        ("steady", "stopped"),
        ("unvalidated", "unfinished"),
        ("unborn", "unfinished"),
        ("blown", "diverged"),
    ]
    assert rows[0]["val"]["a"] == {"last_loss": 4, "best_loss": 2, "best_step": 1}
    assert (rows[-1]["last_loss"], rows[-1]["best_loss"]) == (None, 3)
    assert report(workspace, "runs", "--set", "b")[0]["run"] == "runs/steady"
    assert "they have a, b" in workspace.call("report", "runs", "--set", "c", status=2)[1]


def test_a_log_that_is_resumed_damaged_or_being_written(workspace):
    log = write_run(workspace, "run", [5, 4, 0.1], status="stopped") / "metrics.jsonl"
    again = json.dumps(train_record(3, 3, nested={"loss": 7}))
    log.write_text(f'\ufeff{log.read_text()}\0\0\n[1]\n\n{again}\r\n{{"event":"train","step":4,"lo')
    stdout, stderr = workspace.call("report", "run/metrics.jsonl", "--json")
    assert [json.loads(stdout)[0][key] for key in ("status", "step", "best_loss")] == ["unfinished", 3, 3]
    assert "left out 2 lines" in stderr


def test_the_time_of_a_step_is_shared_out(workspace):
    log = write_run(workspace, "run", [2, 1], forward_ms=2, backward_ms=4.5) / "metrics.jsonl"
    log.write_text(log.read_text() + '{"event":"checkpoint","step":2,"stall_ms":6}\n')
    times = report(workspace, "run")[0]["times_ms"]
    assert {phase: time for phase, time in times.items() if time} == {
        "forward": 2,
        "backward": 4.5,
        "checkpoint": 3,
        "other": 3.5,
    }


def test_many_differences_get_a_table_of_their_own(workspace):
    write_run(workspace, "new", [1], config='a: {b: 1, c: [1, 2], d: "\\e[2J", e: x, f: x, same: 1}')
    shutil.copytree(ROOT / "tests/end_to_end/checkpoint/format_1/run", workspace.path / "old")
    lines = [line.split("  ") for line in workspace.call("report", "new", "old")[0].splitlines()]
    table = {cells[0]: [cell.strip() for cell in cells[1:] if cell] for cells in lines}
    assert (table["a.c"], table["optim.lr"]) == (["[1, 2]", "null"], ["null", "0.05"])
    assert "\x1b" not in table["a.d"][0]
    assert "run.dir" not in table


def test_bad_arguments_are_named_and_nothing_is_overwritten(workspace):
    log = write_run(workspace, "runs/a", [1]) / "metrics.jsonl"
    (workspace.path / "empty").mkdir()
    assert "absent does not exist" in workspace.call("report", "runs", "absent", status=2)[1]
    assert "empty is not a run" in workspace.call("report", "empty", status=2)[1]
    assert "warning: input.txt is not a run" in workspace.call("report", "runs", "input.txt")[1]
    before = log.read_bytes()
    for target in (log, "runs", "input.txt/page.html"):
        assert "--out" in workspace.call("report", "runs", "--out", target, status=2)[1]
    assert log.read_bytes() == before
    log.with_name("config.yaml").unlink()
    assert "settings are left out" in workspace.call("report", "runs")[1]


@pytest.mark.parametrize("steps", [40_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_the_page_of_a_long_run_is_small_and_keeps_a_spike(workspace, steps):
    write_run(workspace, "run", [99.0 if step == 12_345 else 2 + 1 / step for step in range(1, steps + 1)])
    assert report(workspace, "run", "--out", "new/page.html")[0]["step"] == steps
    page = (workspace.path / "new/page.html").read_text()
    assert len(page) < 150_000
    points = json.loads(re.search('id="data">(.*)</script>', page)[1])[0]["curves"]["loss"]
    (spike,) = (point for point in points if point[-1] == 99)
    assert spike[0] - steps / len(points) < 12_345 <= spike[0]
    assert points[-1][:2] == [steps, 100 * steps]


@needs_chromium
def test_the_page_draws_its_charts_and_users_text_stays_text(workspace):
    name = MARKUP.replace("/", "")
    config = f"data: {{train: {json.dumps(MARKUP)}}}"
    write_run(
        workspace,
        f"runs/{name}",
        [4, 3, 1],
        [(3, MARKUP, 1), (3, "__proto__", 1)],
        config=config,
        forward_ms=4,
    )
    write_run(workspace, "runs/gap", [4, None, 2, 2], status="diverged", config="data: {train: plain}")
    write_run(workspace, "runs/unborn", [], status=None)
    workspace.call("report", "runs", "--out", "page.html")
    assert not re.search(
        r"<link|<iframe|@import|url\(|<script[^>]* src", (workspace.path / "page.html").read_text()
    )
    shown = browse(
        workspace.path / "page.html",
        """
        const all = (query) => [...document.querySelectorAll(query)];
        const texts = (query) => all(query).map((element) => element.textContent);
        const lines = () => all("#charts .card:first-child polyline").filter((line) => line.points.length > 0)
            .map((line) => Array.from(line.points, (point) => point.y));
        const picture = document.querySelector("#charts svg");
        picture.dispatchEvent(new PointerEvent("pointermove", {clientX: 0, clientY: 0}));
        const result = {title: document.title, charts: texts("h3"), names: texts("#runs td:first-child"),
            settings: texts("#settings tbody tr:first-child td"), lines: lines(), tip: texts("#tip div"),
            shares: texts("#times tr:first-child .bar span"), injected: all("img, td b, h3 b").length};
        all("#runs input")[2].click();
        result.afterHiding = lines().length;
        document.querySelector("[name=logarithmic]").click();
        result.logarithmic = lines()[0];
        result.broken = all("svg *").filter((shape) => /NaN|Infinity/.test(shape.outerHTML)).length;
        return result;""",
    )
    assert (shown["title"], shown["injected"], shown["broken"]) == ("3 runs", 0, 0)
    assert shown["charts"] == [
        "Training loss",
        f"Validation loss: {MARKUP}",
        "Validation loss: __proto__",
        "Learning rate",
        "Gradient norm",
        "Loss scale",
        "Tokens per second",
    ]
    assert shown["names"] == [f"runs/{name}", "runs/unborn", "runs/gap"]
    assert MARKUP in json.loads(shown["settings"][1])
    assert shown["tip"][0] == f"4 at 1 · runs/{name}"
    assert (shown["shares"], shown["afterHiding"]) == (["40%", "60%"], 1)
    before_gap, after_gap, (four, three, one) = shown["lines"]
    assert (len(before_gap), len(after_gap)) == (1, 2)
    assert (three - four) / (one - four) == pytest.approx(1 / 3, abs=0.01)
    four, three, one = shown["logarithmic"]
    assert (three - four) / (one - four) == pytest.approx(0.2075, abs=0.01)  # ln(4/3) / ln 4
