"""Adapters as PEFT makes and trains them, on the small models of model_oracle."""

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from support.model_oracle import load, random_model

LENGTH = 12
BATCH = 4
RATE = 3e-3
CLIP = 0.5


def save_base(workspace, name, folder="base", **changes):
    """GPT-2 gets an even number of heads, so that two ranks can split them."""
    if name == "gpt2":
        changes = {"n_head": 2} | changes
    random_model(name, **changes).save_pretrained(workspace.path / folder)


def save_adapter(workspace, base="base", folder="adapter", **options):
    """B does not start as zeros here, so that every gradient shows from the first step on."""
    torch.manual_seed(1)
    options = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | options
    model = get_peft_model(load(workspace.path / base), LoraConfig(**options))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(workspace.path / folder)


def open_adapter(workspace, base="base", folder="adapter"):
    return PeftModel.from_pretrained(
        load(workspace.path / base), workspace.path / folder, is_trainable=True
    ).eval()


def stream(workspace, steps):
    """Writes tokens for so many steps. Returns their samples, and overrides that train on them in order."""
    tokens = np.random.default_rng(0).integers(0, 123, steps * BATCH * LENGTH + 1)
    overrides = (
        "model=null",
        "model.from=base",
        f"data.train={workspace.write_tokens('tokens.bin', tokens)}",
        f"data={{seq_length: {LENGTH}, shuffle: false}}",
        f"trainer={{max_steps: {steps}, global_batch_size: {BATCH}, gradient_clip_val: {CLIP}}}",
        f"optim={{lr: {RATE}, weight_decay: 0, eps: 1e-6, betas: [0.9, 0.999]}}",
    )
    return torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH), overrides


def train_in_peft(model, samples):
    """Returns each step's loss and gradient norm."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, weight_decay=0, eps=1e-6)
    losses, norms = [], []
    for batch in samples.split(BATCH):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten()
        )
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained, CLIP).item())
        optimizer.step()
    return losses, norms
