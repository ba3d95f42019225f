"""Makes a run's storage fail, or its process die, at a chosen point: see tests/support/faults.cc."""

from support.harness import ROOT

LIBRARY = ROOT / "bazel-bin/tests/support/libfaults.so"


def inject(fault="", point="", **settings):
    """Returns the environment variables under which `fault` strikes at `point`."""
    assert LIBRARY.exists(), "build //tests/support:libfaults.so first"
    more = {f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    # LD_PRELOAD is split at spaces, which the checkout's path may hold.
    preload = {"LD_PRELOAD": LIBRARY.name, "LD_LIBRARY_PATH": str(LIBRARY.parent)}
    return {**preload, "FAULT": fault, "FAULT_POINT": point, **more}
