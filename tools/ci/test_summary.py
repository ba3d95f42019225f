"""Counts the test cases that Bazel and pytest ran, and prints "N passed, N failed"."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

# Maps each test's name to "passed", "failed" or "skipped".
Verdicts = dict[str, str]


def junit_cases(path: Path) -> Iterator[tuple[str, str]]:
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (OSError, ElementTree.ParseError):
        yield f"{path.name} (no readable report)", "failed"
        return
    for case in cases:
        name = f"{case.get('classname', '')}: {case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            yield name, "failed"
        else:
            yield name, "passed" if case.find("skipped") is None else "skipped"


def record(verdicts: Verdicts, name: str, verdict: str) -> None:
    """A test that is reported in several parts has failed if any part has."""
    if verdicts.get(name) != "failed":
        verdicts[name] = verdict


def bazel_verdicts(events: Path) -> Verdicts:
    """Reads Bazel's event log rather than bazel-testlogs, which keeps the reports of earlier runs."""
    verdicts: Verdicts = {}
    lines = events.read_text().splitlines() if events.exists() else []
    for event in map(json.loads, lines):
        if "testResult" not in event:
            continue
        label, result = event["id"]["testResult"]["label"], event["testResult"]
        own: Verdicts = {}
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                for name, verdict in junit_cases(Path(unquote(urlparse(output["uri"]).path))):
                    # Catch2 reports each section as "case/section".
                    record(own, f"{label} {name.split('/')[0]}", verdict)
        if result["status"] != "PASSED" and "failed" not in own.values():
            own[f"{label} ({result['status'].lower()})"] = "failed"
        verdicts |= own
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bazel_events", type=Path)
    parser.add_argument("pytest_report", type=Path)
    parser.add_argument("--broken", action="append", default=[], help="a step that failed outside any test")
    args = parser.parse_args()

    verdicts = bazel_verdicts(args.bazel_events) | dict.fromkeys(args.broken, "failed")
    for name, verdict in junit_cases(args.pytest_report):
        record(verdicts, name, verdict)
    for name, verdict in verdicts.items():
        if verdict == "failed":
            print(f"FAILED: {name}")
    count = list(verdicts.values()).count
    if count("skipped"):
        print(f"{count('skipped')} skipped")
    print(f"{count('passed')} passed, {count('failed')} failed")
    return 1 if count("failed") else 0


if __name__ == "__main__":
    sys.exit(main())
