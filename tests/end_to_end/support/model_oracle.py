"""Small models of every architecture, as transformers builds them."""

import json

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from support.gpt2_oracle import random_gpt2

# No two sizes are alike, so that a transposed or misplaced tensor shows. Every id is an ASCII byte.
SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 123,
    "max_position_embeddings": 160,
    "rms_norm_eps": 1e-4,
    "bos_token_id": None,
    "eos_token_id": None,
}
# Of the five frequencies of a head of size ten, this scaling keeps one, blends one and scales three.
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 6.0,
    "low_freq_factor": 1.5,
    "high_freq_factor": 3.0,
    "original_max_position_embeddings": 50,
}
MODELS = {
    "gpt2": ("gpt2", {"vocab_size": 123, "n_positions": 160}),
    "gpt2-relu2": ("gpt2", {"vocab_size": 123, "n_positions": 160, "activation_function": "relu2"}),
    "llama3": ("llama", {"head_dim": 10, "rope_parameters": LLAMA3, "mlp_bias": True}),
    "llama-linear": (
        "llama",
        {
            "rope_parameters": {"rope_type": "linear", "rope_theta": 70.0, "factor": 2.5},
            "tie_word_embeddings": True,
            "attention_bias": True,
            "num_key_value_heads": 1,
        },
    ),
    "qwen2": (
        "qwen2",
        {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}, "num_key_value_heads": 3},
    ),
    "qwen3": (
        "qwen3",
        {
            "head_dim": 16,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 300.0},
        },
    ),
}


def random_model(name, **changes):
    """The weights are large enough that attention is far from uniform, so that wrong positions show."""
    kind, settings = MODELS[name]
    if kind == "gpt2":
        return random_gpt2(**settings | changes).eval()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, **json.loads(json.dumps(SHAPE | settings | changes)))
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()


def load(folder, **settings):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **settings
    )
    assert not any(report.values()), report
    return model


def generate(workspace, source, prompt, *options, count=1, **settings):
    """Returns what a greedy `trainer generate` prints, and the logits of every position."""
    arguments = [
        "--prompt",
        prompt,
        "--temperature",
        0,
        "--max-tokens",
        count,
        "--logits",
        "logits.safetensors",
    ]
    stdout, _ = workspace.call("generate", source, *arguments, *options, **settings)
    return stdout, load_file(workspace.path / "logits.safetensors")["logits"]


def assert_logits_match(logits, model, ids, tolerance=1e-4):
    """Holds each position's largest error to `tolerance` times that position's largest logit."""
    with torch.no_grad():
        expected = model(torch.tensor([list(ids)])).logits[0]
    assert logits.shape == expected.shape
    assert ((logits - expected).abs().amax(1) / expected.abs().amax(1)).max() < tolerance
