"""LAMB, Muon, Apex's Adam and local mode against references in PyTorch, over whole runs."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from support.gpt2_oracle import NO_SHAPE, load_gpt2, loss_of, random_gpt2
from support.harness import distance, outcome

LENGTH, BATCH, STEPS = 12, 6, 5
TOKENS = np.random.default_rng(0).integers(0, 211, LENGTH * BATCH * STEPS + 1)


class Split:
    """A model's parameters as the trainer has them: query, key and value apart, and matrices as [out, in]."""

    def __init__(self, model):
        self.model = model
        self.leaves = {name: view.detach().clone() for name, view in self.views(lambda p: p.data)}

    def views(self, pick):
        for name, parameter in self.model.named_parameters():
            whole = pick(parameter).T if ".c_" in name and parameter.ndim == 2 else pick(parameter)
            for index, part in enumerate(whole.chunk(3) if "c_attn" in name else [whole]):
                if not (name.endswith("c_attn.bias") and index == 1):  # The key bias is frozen.
                    yield f"{name}/{index}", part

    def groups(self, keep=lambda name, leaf: True):
        kept = [leaf for name, leaf in self.leaves.items() if keep(name, leaf)]
        return [
            {"params": [p for p in kept if p.ndim == 2]},
            {"params": [p for p in kept if p.ndim == 1], "weight_decay": 0},
        ]

    def backward(self, first, count):
        self.model.zero_grad()
        loss = loss_of(self.model, TOKENS, LENGTH, first, count)
        loss.backward()
        for name, gradient in self.views(lambda p: p.grad):
            self.leaves[name].grad = gradient.clone()
        torch.nn.utils.clip_grad_norm_(self.leaves.values(), 1.0)
        return loss.item()

    def publish(self):
        for name, view in self.views(lambda p: p.data):
            view.copy_(self.leaves[name])


class Lamb(torch.optim.Optimizer):
    """LAMB as You et al. (2019) define it, with the switches of Apex's FusedLAMB."""

    def __init__(self, groups, **settings):
        defaults = {
            "weight_decay": 0.01,
            "bias_correction": True,
            "adam_w_mode": True,
            "grad_averaging": True,
            "max_grad_norm": 1,
            "use_nvlamb": False,
        }
        super().__init__(groups, {**defaults, **settings})

    def step(self):
        norm = torch.nn.utils.get_total_norm([p.grad for group in self.param_groups for p in group["params"]])
        for group in self.param_groups:
            for p in group["params"]:
                state, decay = self.state[p], group["weight_decay"] * p
                g = p.grad / max(1, norm / group["max_grad_norm"]) + (0 if group["adam_w_mode"] else decay)
                t = state["t"] = state.get("t", 0) + 1
                m = state["m"] = 0.9 * state.get("m", 0) + (0.1 if group["grad_averaging"] else 1) * g
                v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
                if group["bias_correction"]:
                    m, v = m / (1 - 0.9**t), v / (1 - 0.999**t)
                u = m / (v.sqrt() + 1e-6) + (decay if group["adam_w_mode"] else 0)
                adapts = (group["weight_decay"] != 0 or group["use_nvlamb"]) and p.norm() > 0 and u.norm() > 0
                p -= group["lr"] * (p.norm() / u.norm() if adapts else 1) * u


def muon(split, adamw_lr_ratio=1, adamw_betas=(0.9, 0.999), adamw_eps=1e-8, **settings):
    def is_hidden(name, leaf):
        return ".h." in name and leaf.ndim == 2

    rest = split.groups(lambda name, leaf: not is_hidden(name, leaf))
    return [
        torch.optim.Muon(split.groups(is_hidden)[0]["params"], **settings),
        torch.optim.AdamW(
            rest, settings["lr"] * adamw_lr_ratio, adamw_betas, adamw_eps, settings.get("weight_decay", 0.1)
        ),
    ]


ORACLES = {
    "lamb": lambda split, **settings: [Lamb(split.groups(), **settings)],
    "muon": muon,
    "fused_adam": lambda split, adam_w_mode=True, **settings: [
        (torch.optim.AdamW if adam_w_mode else torch.optim.Adam)(split.groups(), **settings)
    ],
}


def train_and_export(workspace, model, *overrides, **options):
    model.save_pretrained(workspace.path / "start")
    run = workspace.train(
        *NO_SHAPE,
        "model.from=start",
        f"data.train={workspace.write_tokens('tokens.bin', TOKENS)}",
        f"data.seq_length={LENGTH}",
        "data.shuffle=false",
        f"trainer.max_steps={STEPS}",
        "optim.groups=[{match: '*.key.bias', freeze: true}]",
        *overrides,
        **options,
    )
    workspace.call("export", run.folder, f"{run.folder}-out")
    return run, load_file(f"{run.folder}-out/model.safetensors")


def changes(weights, start):
    return {name: np.asarray(weights[name]) - p.detach().numpy() for name, p in start.named_parameters()}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lamb", {"lr": 0.02}),
        (
            "lamb",
            {
                "lr": 0.02,
                "weight_decay": 0.1,
                "bias_correction": False,
                "adam_w_mode": False,
                "grad_averaging": False,
                "max_grad_norm": 0.2,
                "use_nvlamb": True,
            },
        ),
        ("muon", {"lr": 0.01}),
        (
            "muon",
            {
                "lr": 0.01,
                "momentum": 0.8,
                "nesterov": False,
                "weight_decay": 0.3,
                "ns_steps": 3,
                "ns_coefficients": [3, -4, 1.5],
                "adjust_lr_fn": "match_rms_adamw",
                "adamw_lr_ratio": 0.3,
                "adamw_betas": [0.8, 0.9],
                "adamw_eps": 1e-5,
            },
        ),
        ("fused_adam", {"lr": 0.003, "weight_decay": 0.2}),
        ("fused_adam", {"lr": 0.003, "weight_decay": 0.2, "adam_w_mode": False}),
    ],
)
def test_an_optimizer_takes_the_references_steps(workspace, name, settings):
    start = random_gpt2()
    run, weights = train_and_export(
        workspace, start, f"optim.name={name}", *(f"optim.{k}={v}" for k, v in settings.items())
    )

    split = Split(copy.deepcopy(start))
    optimizers = ORACLES[name](split, **settings)
    losses = []
    # PyTorch's Muon always orthogonalizes in bf16, whereas the trainer does so in the run's precision.
    with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
        for step in range(STEPS):
            losses.append(split.backward(step * BATCH, BATCH))
            for optimizer in optimizers:
                optimizer.step()
            split.publish()
    assert run.column("loss") == pytest.approx(losses, rel=1e-4)
    assert distance(changes(weights, start), changes(split.model.state_dict(), start)) < 1e-4


@pytest.mark.parametrize(
    ("every", "layout"),
    [(None, []), (2, ["parallel.offload=cpu", "parallel.pipeline=2", "trainer.devices=6"])],
)
def test_local_mode_takes_the_references_steps(workspace, every, layout):
    start = random_gpt2()
    local = (
        "parallel.mode=local",
        f"parallel.local_sync_every={every or 'null'}",
        "trainer.devices=3",
        "optim.lr=3e-3",
        # One gradient is about 1e-8. The default epsilon would magnify its processor-dependent rounding.
        "optim.eps=1e-6",
    )
    run, weights = train_and_export(
        workspace,
        start,
        *local,
        *layout,
        "data.val={path: tokens.bin, format: uint16}",
        "trainer.val_check_interval=3",
    )

    replicas = [Split(copy.deepcopy(start)) for _ in range(3)]
    optimizers = [torch.optim.AdamW(replica.groups(), 3e-3, eps=1e-6) for replica in replicas]

    def adopt_average(*takers):
        average = {name: sum(each.leaves[name] for each in replicas) / 3 for name in replicas[0].leaves}
        for taker in takers:
            for name, leaf in taker.leaves.items():
                leaf.copy_(average[name])
            taker.publish()

    losses = []
    for step in range(STEPS):
        losses.append(np.mean([each.backward(step * BATCH + 2 * i, 2) for i, each in enumerate(replicas)]))
        for optimizer, replica in zip(optimizers, replicas, strict=True):
            optimizer.step()
            replica.publish()
        if every and (step + 1) % every == 0:
            adopt_average(*replicas)
    adopt_average(replicas[0])
    assert run.column("loss") == pytest.approx(losses, rel=1e-4)
    assert distance(changes(weights, start), changes(replicas[0].model.state_dict(), start)) < 1e-4
    assert run.column("loss", "val")[-1] == pytest.approx(
        loss_of(load_gpt2(f"{run.folder}-out"), TOKENS, LENGTH).item(), rel=1e-5
    )


def test_local_sgd_that_averages_at_every_step_is_data_parallelism(workspace):
    sgd = (
        "optim.name=sgd",
        "optim.lr=0.2",
        "trainer.gradient_clip_val=0",
        "trainer.global_batch_size=7",
        "model.dropout=0.1",
        "trainer.devices=3",
    )
    local, plain = (
        workspace.train(*sgd, "parallel.mode=local", "parallel.local_sync_every=1"),
        workspace.train(*sgd),
    )
    assert local.column("loss") == pytest.approx(plain.column("loss"), rel=1e-4)
    assert distance(local.state(), plain.state()) < 1e-4


def test_local_mode_resumes_bit_for_bit_and_hands_its_average_to_other_layouts(workspace):
    local = (
        "parallel.mode=local",
        "trainer.devices=2",
        "optim.name=novograd",
        "trainer.precision=fp16",
        "amp.initial_scale=256",
    )
    half = workspace.train(*local, "trainer.max_steps=2", name="broken").states()
    assert distance(half["replica-0/weights"], half["replica-1/weights"]) > 1e-3
    assert outcome(workspace.train(*local, name="broken")) == outcome(workspace.train(*local))

    before = workspace.train(*local, name="moved").state()
    moved = workspace.train(
        *local,
        "trainer.devices=3",
        "trainer.max_steps=5",
        "optim.lr=0",
        "checkpoint.allow_changes=[optim.lr]",
        name="moved",
    )
    assert distance(moved.state("replica-2/weights"), before) == 0
