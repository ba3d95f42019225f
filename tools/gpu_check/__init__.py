"""The parts of tools/gpu-check. They need only the standard library, since a GPU host may have no more."""
