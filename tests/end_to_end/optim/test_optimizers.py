"""The forms of the optim block, parameter groups, and the options that trade exactness for memory."""

import numpy as np
import pytest
import yaml

from support.harness import distance, outcome

FLAT = "{name: novograd, lr: 0.01, betas: [0.8, 0.5], weight_decay: 0.001}"
MODULE = "_target_: nemo.lightning.MegatronOptimizerModule"


def with_optim(workspace, block):
    """Writes tiny.yaml with another optim block, and returns the option of `train` that names the copy."""
    config = yaml.safe_load((workspace.path / "tiny.yaml").read_text())
    del config["optim"]
    (workspace.path / "other.yaml").write_text(f"{yaml.safe_dump(config)}optim: {block}\n")
    return {"config": "other.yaml"}


@pytest.mark.parametrize(
    "block",
    [
        "{name: NovoGrad, lr: 0.01, args: {betas: [0.8, 0.5], weight_decay: 0.001}}",
        "{name: novograd, lr: 0.01, args: {name: auto, params: {betas: [0.8, 0.5], weight_decay: 0.001}}}",
        "{name: novograd, args: {name: novograd_params, lr: 0.01, betas: [0.8, 0.5],"
        " params: {weight_decay: 1e-3}}}",
        "{name: sgd, cls: nemo.core.optim.Novograd, lr: 0.01, betas: [0.8, 0.5], weight_decay: 0.001}",
        "{_target_: nemo.core.optim.Novograd, lr: 0.01, args: {betas: [0.8, 0.5], weight_decay: 0.001}}",
    ],
)
def test_nemos_forms_of_the_block_mean_the_same(workspace, block):
    flat = workspace.train(name="flat", **with_optim(workspace, FLAT))
    assert (
        "novograd(lr=0.01, betas=[0.8, 0.5], eps=1e-08, weight_decay=0.001, grad_averaging=false"
        in flat.stdout
    )
    assert outcome(workspace.train(**with_optim(workspace, block))) == outcome(flat)
    assert "already finished" in workspace.train(name="flat", config="other.yaml").stdout


@pytest.mark.parametrize(
    ("pasted", "own", "overrides", "notes"),
    [
        (
            "{name: distributed_fused_adam, lr: 0.01, weight_decay: 0.1, bucket_cap_mb: 125,"
            " overlap_grad_sync: True, grad_sync_dtype: bf16}",
            "{name: adamw, lr: 0.01, weight_decay: 0.1}",
            [],
            [
                "parallel.zero_stage shards it",
                "optim.bucket_cap_mb, optim.overlap_grad_sync",
                "amp.fp32_grad_reduce",
            ],
        ),
        ("{name: mcore_distributed_optim, lr: 0.01}", "{name: adamw, lr: 0.01, weight_decay: 0}", [], []),
        (
            f"{{{MODULE}, config: {{_target_: a.OptimizerConfig, optimizer: adam, lr: 0.01, adam_beta2: 0.9,"
            " clip_grad: 0.1, bf16: true, timers: null}, lr_scheduler: {_target_: a.CosineAnnealingScheduler,"
            " max_steps: '${trainer.max_steps}', warmup_steps: 1, constant_steps: 1}}",
            "{name: adamw, lr: 0.01, betas: [0.9, 0.9],"
            " sched: {name: CosineAnnealing, warmup_steps: 1, constant_steps: 1, min_lr: 6e-5}}",
            ["trainer.gradient_clip_val=0.1"],
            ["no effect: optim.bf16; trainer.precision"],
        ),
        (
            f"{{{MODULE}, config: {{optimizer: sgd, lr: 0.01}}, lr_scheduler: {{hold_ratio: 0.5,"
            " _target_: a.WarmupHoldAnnealScheduler}}",
            "{name: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.01,"
            " sched: {name: PolynomialHoldDecayAnnealing, hold_steps: 2}}",
            [],
            [],
        ),
        (
            "{lr: 0.1, sched: {name: NoamAnnealing, d_model: '${model.encoder.d_model}', iters_per_batch: 1,"
            " min_lr: '${model.optim.lr}', warmup_steps: 2}}",
            "{lr: 0.1, sched: {name: NoamAnnealing, d_model: 32, min_lr: 0.1, warmup_steps: 2}}",
            [],
            [],
        ),
        (
            "{lr: 0.01, sched: {name: WarmupHoldPolicy, warmup_steps: 1, hold_steps: 10000000000000}}",
            "{lr: 0.01, sched: {name: WarmupPolicy, warmup_steps: 1}}",
            [],
            [],
        ),
    ],
)
def test_a_block_of_nemos_trains_as_our_own_spelling_does(workspace, pasted, own, overrides, notes):
    expected = outcome(workspace.train(*overrides, **with_optim(workspace, own)))
    run = workspace.train(name="pasted", **with_optim(workspace, pasted))
    assert outcome(run) == expected
    plan = workspace.call("plan", "other.yaml")[0]
    assert [note for note in notes if note not in run.stdout or note not in plan] == []
    assert "already finished" in workspace.train(name="pasted", config="other.yaml").stdout


def test_overrides_reach_a_block_of_nemo_2(workspace):
    scheduler = "{_target_: a.WarmupPolicyScheduler}"
    config = with_optim(
        workspace, f"{{{MODULE}, config: {{lr: 1, clip_grad: 2}}, lr_scheduler: {scheduler}}}"
    )
    run = workspace.train("optim.lr=0.04", "optim.sched.warmup_steps=3", **config)
    assert run.column("lr") == pytest.approx([0.01, 0.02, 0.03, 0.04])
    assert "contradicts trainer.gradient_clip_val" in workspace.refusal(
        "trainer.gradient_clip_val=3", **config
    )


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{name: sgd}", "optim.lr is required"),
        ("{name: lion, lr: 1, betas: [0.9, 0.9]}", "optim.name must be sgd, adam, adamw, adadelta"),
        ("{_target_: torch.optim.LBFGS, lr: 1}", "must be the class of sgd, adam"),
        (
            "{name: sgd, lr: 1, betas: [0.9, 0.9]}",
            "sgd takes lr, momentum, dampening, weight_decay, nesterov",
        ),
        ("{name: sgd, lr: 1, args: {momentom: 0.9}}", 'did you mean "momentum"? (sgd takes lr, momentum'),
        (
            "{name: sgd, lr: 1, momentum: 0.9, args: {nesterov: true}}",
            "optim.momentum stands beside optim.args",
        ),
        ("{name: sgd, lr: 1, args: {lr: 2}}", "optim.lr is also set at"),
        ("{name: sgd, lr: 1, args: {name: adam_params}}", "must be auto or sgd_params"),
        ("{name: sgd, lr: 1, args: [1]}", "optim.args must be a map"),
        ("{name: sgd, lr: 1, nesterov: true}", "nesterov needs a momentum"),
        ("{name: RAdam, lr: 1}", "the nearest is adamw with optim.sched.warmup_steps"),
        ("{name: muadamw, lr: 1}", "the nearest is adamw, with an lr_multiplier"),
        ("{name: rmsporp, lr: 1}", "the nearest is rmsprop"),
        ("{_target_: torch.optim.NAdam, lr: 1}", "the nearest is adam"),
        ("{lr: 1, sched: {name: exp_decay, d_model: 1}}", 'not "exp_decay"; the nearest is ExponentialLR'),
        ("{lr: 1, sched: {name: NoamAnealing}}", "the nearest is NoamAnnealing"),
        ("{lr: '${model.lr}'}", "or the value itself"),
        (f"{{{MODULE}, config: [1]}}", "optim.config must be a map"),
        (f"{{{MODULE}, config: {{lr: 1, decoupled_lr: 2}}}}", 'unknown key "optim.decoupled_lr"'),
        (f"{{{MODULE}, config: {{lr: 1}}, scale_lr_cond: a.b}}", "use optim.groups instead"),
        (f"{{{MODULE}, config: {{lr: 1}}, lr_scheduler: {{min_lr: 0}}}}", "must have a _target_"),
        (
            f"{{{MODULE}, config: {{lr: 1}}, lr_scheduler: {{_target_: a.CosineAnnealingScheduler}}}}",
            "has 750 warmup_steps and 80000 constant_steps",
        ),
        ("{name: sgd, lr: 1, args: {cls: a.NovogradParams}}", "optim.args.cls must be auto or sgd_params"),
        ("{name: adan, lr: 1, betas: [0.9, 0.9]}", "must be three numbers from 0 to below 1"),
        ("{name: adafactor, lr: 1}", "contradicts relative_step"),
        (
            "{name: adafactor, lr: 1, relative_step: false, warmup_init: true}",
            "warmup_init needs relative_step",
        ),
        ("{name: adafactor, decay_rate: 0.8}", "must be a number up to 0"),
        ("{name: fused_adam, lr: 1, amsgrad: true}", "amsgrad is not supported"),
        ("{name: rprop, lr: 1, etas: [1.5, 2]}", "etas must lie on either side of 1"),
        ("{name: muon, lr: 1, ns_steps: 2.5}", "must be a whole number"),
        ("{lr: 1, opt_args: {}}", "use optim.args"),
        ("{lr: 1, contiguous_grad_bucket: true}", "parallel.grad_allreduce_chunk_size_mb"),
        ("{lr: 1, groups: [{match: 'encoder.*', freeze: true}]}", '"encoder.*", which matches no tensor'),
        ("{lr: 1, groups: [{match: '*', freeze: true}]}", "freezes every tensor"),
        ("{lr: 1, groups: [{match: '*', lr: 2}]}", 'unknown key "lr" in a group'),
        ("{name: rprop, lr: 1, groups: [{match: '*', weight_decay: 1}]}", "rprop takes lr, etas, step_sizes"),
    ],
)
def test_a_bad_block_is_refused_with_the_choices(workspace, block, message):
    assert message in workspace.refusal(**with_optim(workspace, block))


@pytest.mark.parametrize(
    ("override", "equivalent"),
    [
        ("trainer.accumulate_grad_batches=4", "trainer.global_batch_size"),
        ("model.megatron_amp_O2=true", "trainer.precision"),
        ("model.tensor_model_parallel_size=2", "parallel.tensor"),
    ],
)
def test_nemos_other_keys_are_refused_with_ours_named(workspace, override, equivalent):
    assert equivalent in workspace.refusal(override)


def test_adafactor_chooses_and_logs_its_own_rate(workspace):
    run = workspace.train(**with_optim(workspace, "{name: adafactor, min_step: 0.6}"))
    assert run.column("lr") == pytest.approx([0.6, 0.6, 3**-0.5, 0.5])
    assert run.state("exp_avg_sq_row")["layers.0.up.weight"].shape == (128,)
    assert run.state("exp_avg_sq_col")["layers.0.up.weight"].shape == (32,)
    assert "layers.0.up.weight" not in run.state("exp_avg_sq")


def test_groups_set_the_rate_and_the_decay_and_frozen_tensors_hold_no_state(workspace):
    sgd = (
        "optim.name=sgd",
        "optim.momentum=0.9",
        "optim.lr=0.1",
        "optim.weight_decay=0.5",
        "trainer.max_steps=1",
        "trainer.gradient_clip_val=0",
    )
    start = workspace.train(*sgd, "optim.lr=0", "optim.weight_decay=0")
    gradients = start.state("momentum_buffer")
    run = workspace.train(
        *sgd,
        "optim.groups=[{match: layers.1.up.weight, lr_multiplier: 3},"
        " {match: ['layers.0.*', 'token_*'], freeze: true},"
        " {match: 'layers.1.*', lr_multiplier: 0.5, weight_decay: 2}]",
    )
    frozen = {name for name in gradients if name.startswith(("layers.0.", "token_"))}
    assert run.state("momentum_buffer").keys() == gradients.keys() - frozen
    for name, before in start.state().items():
        rate = (
            0
            if name in frozen
            else 0.3
            if name == "layers.1.up.weight"
            else 0.05
            if "layers.1" in name
            else 0.1
        )
        decay = 2 if "layers.1" in name else 0.5 * (before.ndim == 2)
        np.testing.assert_allclose(
            run.state()[name], before - rate * (gradients[name] + decay * before), atol=1e-6, err_msg=name
        )
    norm = np.sqrt(sum(np.square(gradients[name], dtype=float).sum() for name in gradients.keys() - frozen))
    assert run.column("grad_norm") == pytest.approx([norm], rel=1e-5)


def is_bf16(tensors):
    return all((tensor.view(np.uint32) & 0xFFFF == 0).all() for tensor in tensors.values())


@pytest.mark.parametrize(
    "option", ["amp.fp32_grad_accum=false", "amp.fp32_grad_reduce=false", "optim.state_precision=bf16"]
)
def test_narrower_types_are_opt_in_and_cost_only_their_rounding(workspace, option):
    # With these settings the momentum buffer is the summed gradient.
    common = (
        "optim.name=sgd",
        "optim.momentum=0.9",
        "trainer.max_steps=1",
        "trainer.gradient_clip_val=0",
        "trainer.precision=bf16",
        "trainer.devices=2",
        "trainer.micro_batch_size=1",
    )
    exact, narrow = (workspace.train(*common, *more).state("momentum_buffer") for more in ([], [option]))
    assert is_bf16(narrow)
    assert not is_bf16(exact)
    assert distance(narrow, exact) < 2**-7


def test_bf16_moments_resume_bit_for_bit(workspace):
    settings = ("optim.state_precision=bf16", "parallel.offload=cpu", "parallel.sub_group_size=5000")
    workspace.train(*settings, "trainer.max_steps=2", name="broken")
    assert outcome(workspace.train(*settings, name="broken")) == outcome(workspace.train(*settings))


def test_a_resume_without_the_optimizers_state_is_refused(workspace):
    workspace.train("trainer.max_steps=1", name="run")
    run = workspace.train("optim.amsgrad=true", "checkpoint.allow_changes=[optim]", name="run", status=2)
    assert "no max_exp_avg_sq" in run.stderr
    assert "reset_optimizer" in run.stderr
