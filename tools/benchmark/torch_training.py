"""The baseline: GPT-2 as a PyTorch user would write it for speed, with SDPA and fused AdamW.

It runs as a process of its own, reads its workload from standard input and writes train records like
the trainer's.
"""

import json
import pickle
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark.workload import BETAS, CLIP_NORM, LEARNING_RATE, WEIGHT_DECAY, Shape, Workload

VOCABULARY_MULTIPLE = 128  # As the trainer pads it.


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width)
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.projection = nn.Linear(shape.width, shape.width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(shape.width),
            nn.Linear(shape.width, 4 * shape.width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * shape.width, shape.width),
        )

    def forward(self, stream: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(stream)).chunk(3, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.projection(attended.transpose(1, 2).flatten(2))
        branch: Tensor = self.feed_forward(stream)
        return stream + branch


class Gpt2(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        padding = -shape.vocabulary % VOCABULARY_MULTIPLE
        self.tokens = nn.Embedding(shape.vocabulary + padding, shape.width)
        self.positions = nn.Parameter(torch.empty(shape.length, shape.width))
        self.layers = nn.Sequential(*(Layer(shape) for _ in range(shape.layers)), nn.LayerNorm(shape.width))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(self.layers(self.tokens(inputs) + self.positions), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def train(workload: Workload, compiled: bool) -> Iterator[tuple[float, float]]:
    """Yields each step's loss and milliseconds."""
    shape, device = workload.shape, workload.device
    model = Gpt2(shape).to(device)
    forward: Callable[[Tensor, Tensor], Tensor] = torch.compile(model) if compiled else model
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE, betas=BETAS, fused=True)
    tokens = torch.from_numpy(np.fromfile(workload.token_file, dtype=np.uint16).astype(np.int64)).to(device)
    layout = (-1, shape.accumulation, shape.micro_batch, shape.length)

    for step_inputs, step_targets in zip(tokens[:-1].view(layout), tokens[1:].view(layout), strict=True):
        start = time.perf_counter()
        total = torch.zeros((), device=device)
        for inputs, targets in zip(step_inputs, step_targets, strict=True):
            with torch.autocast(device, torch.bfloat16, enabled=workload.precision == "bf16"):
                loss = forward(inputs, targets) / shape.accumulation
            torch.autograd.backward(loss)
            total += loss.detach()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        mean_loss = total.item()  # The step's one wait for the device.
        yield mean_loss, (time.perf_counter() - start) * 1000


def main() -> None:
    workload, compiled, metrics_file = pickle.load(sys.stdin.buffer)
    torch.manual_seed(0)
    torch.set_num_threads(workload.threads)
    with open(metrics_file, "w") as metrics:
        for loss, milliseconds in train(workload, compiled):
            print(json.dumps({"event": "train", "loss": loss, "step_ms": milliseconds}), file=metrics)


if __name__ == "__main__":
    main()
