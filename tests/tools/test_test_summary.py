"""The line that closes tools/test counts every kind of failure."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "tools/ci/test_summary.py"
PASSING = '<testcase name="a"/>'


def summarize(folder, bazel_targets, pytest_cases, *flags):
    events = []
    for number, (status, cases) in enumerate(bazel_targets):
        report = folder / f"report {number}.xml"
        report.write_text(f"<testsuite>{cases}</testsuite>")
        result = {"status": status, "testActionOutput": [{"name": "test.xml", "uri": report.as_uri()}]}
        events.append(json.dumps({"id": {"testResult": {"label": f"//:t{number}"}}, "testResult": result}))
    (folder / "events").write_text("\n".join(events))
    if pytest_cases is not None:
        (folder / "pytest.xml").write_text(f"<testsuite>{pytest_cases}</testsuite>")
    command = [sys.executable, SCRIPT, folder / "events", folder / "pytest.xml", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stdout.splitlines()[-1]


def test_skipped_tests_count_as_neither(tmp_path):
    skipped = '<testcase name="b"><skipped/></testcase>'
    assert summarize(tmp_path, [("PASSED", PASSING)], PASSING + skipped) == (0, "2 passed, 0 failed")


def test_sections_count_as_their_case(tmp_path):
    sections = '<testcase name="b/one"><failure/></testcase><testcase name="b/two"/>'
    assert summarize(tmp_path, [("FAILED", PASSING + sections)], "") == (1, "1 passed, 1 failed")


def test_crashes_missing_reports_and_broken_builds_fail(tmp_path):
    targets = [("TIMEOUT", PASSING), ("FAILED", "<cut short")]
    assert summarize(tmp_path, targets, None, "--broken", "the build") == (1, "1 passed, 4 failed")
