"""What both sides train: the model shapes, the optimizer's settings and the random tokens."""

import random
from array import array
from dataclasses import dataclass, field, replace
from pathlib import Path

LEARNING_RATE = 6e-4
BETAS = (0.9, 0.95)
WEIGHT_DECAY = 0.1
CLIP_NORM = 1.0


@dataclass(frozen=True)
class Shape:
    """A model and one rank's batch. The first `warm_up` steps are not timed."""

    arch: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    length: int
    micro_batch: int
    accumulation: int = 1
    default_micro_batch: bool = False  # Whether the trainer chooses its own micro-batch size.
    warm_up: int = 2
    steps: int = 3
    # With these further keys of its config, the baseline is the model of transformers.
    settings: dict[str, object] = field(default_factory=dict)
    experts: int = 0  # In a sparse model, `ffn_width` is an expert's width.
    experts_per_token: int = 0

    @property
    def is_gpt2(self) -> bool:
        return self.arch == "gpt2"

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def key_width(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def batch(self) -> int:
        return self.micro_batch * self.accumulation

    @property
    def transformers_config(self) -> dict[str, object]:
        experts = {
            "num_experts": self.experts,
            "num_experts_per_tok": self.experts_per_token,
            "moe_intermediate_size": self.ffn_width,
            "norm_topk_prob": True,
        }
        return {
            "model_type": self.arch,
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.ffn_width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": True,
            "use_cache": False,
            **self.settings,
            **(experts if self.experts else {}),
        }

    @property
    def trainer_settings(self) -> dict[str, object]:
        experts = {"num_experts": self.experts, "experts_per_token": self.experts_per_token}
        return self.settings | (experts if self.experts else {})

    @property
    def dense(self) -> "Shape":
        """Returns the model without experts that has as many active parameters."""
        return replace(
            self,
            arch=self.arch.removesuffix("_moe"),
            ffn_width=self.ffn_width * self.experts_per_token,
            experts=0,
        )

    @property
    def operations_per_token(self) -> int:
        """Counts the FLOPs of GPT-2's or Llama's matmuls, forward and backward, with half of attention."""
        layer = 2 * self.width + 2 * self.key_width + (2 if self.is_gpt2 else 3) * self.ffn_width
        return 6 * self.width * (self.layers * (layer + self.length) + self.vocabulary)


SMALL = Shape("gpt2", 6, 384, 1536, 6, 6, 256, length=256, micro_batch=8, steps=7)
GPT2 = Shape("gpt2", 12, 768, 3072, 12, 12, 50304, length=256, micro_batch=4)
SHAPES = {
    "tiny": Shape("gpt2", 4, 128, 512, 4, 4, 256, length=64, micro_batch=12, warm_up=10, steps=100),
    "small": SMALL,
    "small-llama": replace(SMALL, arch="llama", ffn_width=1024),
    "124m": replace(GPT2, default_micro_batch=True),
    "gpt2-124m": replace(GPT2, vocabulary=50257, length=1024, micro_batch=64, accumulation=8),
    "qwen2.5-0.5b": Shape(
        "qwen2", 24, 896, 4864, 14, 2, 151936, 1024, micro_batch=16, accumulation=32, warm_up=1
    ),
    # One GPU holds this only with parallel.offload.
    "qwen2.5-7b": Shape(
        "qwen2", 28, 3584, 18944, 28, 4, 152064, 1024, micro_batch=4, accumulation=128, warm_up=1, steps=1
    ),
    # These have one period of the layers of Gemma 3 270M and Qwen3.5 0.8B, and a small vocabulary.
    "gemma3": Shape(
        "gemma3_text", 6, 640, 2048, 4, 1, 8192, 1024, 1, settings={"head_dim": 256, "sliding_window": 512}
    ),
    "qwen3.5": Shape(
        "qwen3_5_text",
        4,
        1024,
        3584,
        8,
        2,
        8192,
        1024,
        1,
        settings={
            "head_dim": 256,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 16,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
        },
    ),
    "sparse": Shape(
        "qwen3_moe",
        4,
        512,
        256,
        8,
        2,
        8192,
        512,
        8,
        settings={"head_dim": 64},
        experts=32,
        experts_per_token=4,
    ),
    "shakespeare-6l": replace(SMALL, micro_batch=64, warm_up=20, steps=100),
}
DEFAULT_SHAPES = {
    "cpu": ["tiny", "small", "small-llama", "124m"],
    "cuda": ["gpt2-124m", "qwen2.5-0.5b", "shakespeare-6l"],
}
PRECISIONS = {"cpu": "fp32", "cuda": "bf16"}


@dataclass(frozen=True)
class Workload:
    """A shape on some hardware. `folder` holds its tokens and whatever the two sides write."""

    shape: Shape
    device: str
    precision: str
    ranks: int
    threads: int  # Each rank has this many.
    folder: Path

    @property
    def tokens_per_step(self) -> int:
        return self.ranks * self.shape.batch * self.shape.length

    @property
    def total_steps(self) -> int:
        return self.shape.warm_up + self.shape.steps

    @property
    def token_file(self) -> Path:
        return self.folder / "tokens.bin"

    def write_tokens(self) -> None:
        """Writes 32-bit ids, enough that no sample is seen twice."""
        count = self.total_steps * self.tokens_per_step + 1
        tokens = random.Random(0).choices(range(self.shape.vocabulary), k=count)
        self.token_file.write_bytes(array("I", tokens).tobytes())
