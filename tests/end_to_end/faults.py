"""Makes a run's storage fail, or its process die, at a chosen point: see tests/checkpoint/faults.cc."""

import time

from harness import ROOT

LIBRARY = ROOT / "bazel-bin/tests/checkpoint/libfaults.so"


def inject(fault="", point="", **settings):
    """The environment for it."""
    assert LIBRARY.exists(), "build //tests/checkpoint:libfaults.so first"
    more = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_PRELOAD": str(LIBRARY), "FAULT": fault, "FAULT_POINT": point, **more}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
