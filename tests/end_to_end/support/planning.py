"""What a run takes: its plan, and the calls that the simulator counts in a step."""

import json
from collections import Counter

from support.harness import SIMULATED

# With these overrides a step of tiny.yaml has three micro-batches.
ON_GPU = ("trainer.device=cuda", "trainer.devices=1", "trainer.precision=bf16", "trainer.micro_batch_size=2")
MICRO_BATCHES = 3


def plan(workspace, *arguments, config="tiny.yaml", status=0, **options):
    return json.loads(workspace.call("plan", config, "--json", *arguments, status=status, **options)[0])


def device_bytes(result, *purposes):
    memory = result["stages"][0]["memory"]
    return sum(memory[purpose]["device"] for purpose in purposes)


def calls_in_a_step(workspace, *overrides):
    """Counts the calls of the third step, by which time everything has been set up."""
    counts = []
    for steps in (2, 3):
        log = workspace.path / f"calls-{workspace.runs}"
        settings = (*ON_GPU, f"trainer.max_steps={steps}", *overrides)
        workspace.train(*settings, program=SIMULATED, env={"CUDA_SIM_LOG": str(log)})
        counts.append(Counter(log.read_text().split()))
    return counts[1] - counts[0]
