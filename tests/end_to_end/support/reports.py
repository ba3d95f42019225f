"""Made-up run folders for `trainer report`, and its output for them."""

import json

# A page must show this as text wherever a user can put it.
MARKUP = '<img src=x onerror="document.title=1"><!--</script><b>&amp;{data}'


def train_record(step, loss, **fields):
    record = {"event": "train", "step": step, "loss": loss, "grad_norm": 1.5, "lr": 0.01, "loss_scale": 1.0}
    return record | {"tokens": 100 * step, "step_ms": 10.0, "tokens_per_second": 1e4} | fields


def write_run(workspace, name, losses, val=(), status="finished", config="optim: {lr: 0.01}", **fields):
    """Writes a run with these training losses. `val` holds a (step, set, loss) for each validation."""
    records = [train_record(step, loss, **fields) for step, loss in enumerate(losses, 1)]
    records += [{"event": "val", "step": step, "set": key, "loss": loss} for step, key, loss in val]
    records += [{"event": "end", "step": len(losses), "status": status, "reason": MARKUP}] if status else []
    folder = workspace.path / name
    folder.mkdir(parents=True)
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "config.yaml").write_text(config)
    return folder


def report(workspace, *arguments):
    return json.loads(workspace.call("report", *arguments, "--json")[0])
