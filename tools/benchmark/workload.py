"""What both sides train: the model shapes, the optimizer's settings and the random tokens."""

import random
from array import array
from dataclasses import dataclass
from pathlib import Path

LEARNING_RATE = 6e-4
BETAS = (0.9, 0.95)
WEIGHT_DECAY = 0.1
CLIP_NORM = 1.0


@dataclass(frozen=True)
class Shape:
    """A GPT-2 and its batch. The first `warm_up` steps are not timed."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    length: int
    micro_batch: int
    accumulation: int
    warm_up: int
    steps: int

    @property
    def batch(self) -> int:
        return self.micro_batch * self.accumulation

    @property
    def tokens_per_step(self) -> int:
        return self.batch * self.length


SHAPES = {
    "tiny": Shape(4, 128, 4, 256, length=64, micro_batch=12, accumulation=1, warm_up=10, steps=100),
    "small": Shape(6, 384, 6, 256, length=256, micro_batch=8, accumulation=1, warm_up=2, steps=7),
    "124m": Shape(12, 768, 12, 50304, length=256, micro_batch=4, accumulation=1, warm_up=2, steps=3),
    "gpt2-124m": Shape(12, 768, 12, 50257, length=1024, micro_batch=64, accumulation=8, warm_up=2, steps=5),
    "shakespeare-6l": Shape(
        6, 384, 6, 256, length=256, micro_batch=64, accumulation=1, warm_up=20, steps=100
    ),
}
DEFAULT_SHAPES = {"cpu": ["tiny", "small", "124m"], "cuda": ["gpt2-124m", "shakespeare-6l"]}
PRECISIONS = {"cpu": "fp32", "cuda": "bf16"}


@dataclass(frozen=True)
class Workload:
    """A shape on a device. `folder` holds its tokens and whatever the two sides write."""

    shape: Shape
    device: str
    threads: int
    folder: Path

    @property
    def precision(self) -> str:
        return PRECISIONS[self.device]

    @property
    def total_steps(self) -> int:
        return self.shape.warm_up + self.shape.steps

    @property
    def token_file(self) -> Path:
        return self.folder / "tokens.bin"

    def write_tokens(self) -> None:
        """Writes 16-bit ids, enough that no sample is seen twice."""
        count = self.total_steps * self.shape.tokens_per_step + 1
        tokens = random.Random(0).choices(range(self.shape.vocabulary), k=count)
        self.token_file.write_bytes(array("H", tokens).tobytes())
