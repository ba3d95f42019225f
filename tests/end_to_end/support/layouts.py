"""The vocabulary of the layout tables: a row is a model's name and settings under short names."""

import functools

import pytest

from support.harness import assert_close, distance, last_of_each_key, needs_simulator, program_for

# Every text model trains with dropout, clipping, shuffling, a schedule, validation, and a batch that no rank
# count divides.
TEXT_EXPERIMENT = (
    "model.dropout=0.1",
    "model.attention_dropout=0.1",
    "trainer.global_batch_size=7",
    "trainer.max_steps=3",
    "trainer.gradient_clip_val=0.5",
    "data.val_fraction=0.02",
    "optim.lr=2e-3",
    "optim.sched={name: CosineAnnealing, warmup_steps: 1}",
    "amp.initial_scale=256",
)
MODELS = {
    "tied": (),
    "untied": (
        "model.tie_embeddings=false",
        "model.bias=false",
        "model.hidden_size=22",
        "model.vocab_size=131",
    ),
    "plain-attention": ("model.attention_dropout=0",),  # Attention runs in cuDNN only without dropout.
    "long": ("trainer.max_steps=10",),
    # The deep models have four heads, five layers that no stage count divides, and an odd vocabulary.
    "deep": ("model.num_layers=5", "model.num_attention_heads=4", "model.vocab_size=131"),
    "deep-untied": (
        "model.num_layers=5",
        "model.num_attention_heads=4",
        "model.vocab_size=131",
        "model.tie_embeddings=false",
    ),
    "llama": (
        "model.arch=llama",
        "model.num_attention_heads=4",
        "model.num_key_value_heads=2",
        "model.ffn_hidden_size=40",
        "model.vocab_size=131",
    ),
    "qwen2": ("model.arch=qwen2", "model.ffn_hidden_size=40", "model.tie_embeddings=true"),
    "qwen3": (
        "model.arch=qwen3",
        "model.num_attention_heads=8",
        "model.num_key_value_heads=4",
        "model.ffn_hidden_size=40",
    ),
    "llama-softcap": (
        "model={arch: llama, num_attention_heads: 4, num_key_value_heads: 2, ffn_hidden_size: 40}",
        "model.logit_softcap=2",
    ),
    "qwen2-relu2": ("model={arch: qwen2, activation: relu2, tie_embeddings: true, zero_init_outputs: true}",),
    "qwen3-wide-heads": ("model={arch: qwen3, num_key_value_heads: 1, head_dim: 32, ffn_hidden_size: 24}",),
    "gemma2": (
        "model={arch: gemma2, num_attention_heads: 4, num_key_value_heads: 2, ffn_hidden_size: 40}",
        "model.sliding_window=5",
        "model.attention_softcap=0.2",
    ),
    # Without dropout, cuDNN takes both the sliding layer and the full one.
    "gemma3": (
        "model={arch: gemma3_text, sliding_window: 6, layer_types: [sliding_attention, full_attention]}",
        "model.attention_dropout=0",
    ),
    "olmo3": ("model={arch: olmo3, num_layers: 4, num_attention_heads: 4, sliding_window: 7}",),
    "granite": (
        "model={arch: granite, embedding_multiplier: 3, residual_multiplier: 0.5, logits_scaling: 2}",
    ),
    "neox": ("model.arch=gpt_neox",),
    "qwen3.5": (
        "model={arch: qwen3_5_text, layer_types: [linear_attention, full_attention], ffn_hidden_size: 40}",
        "model.linear_num_value_heads=4",
        "model.linear_value_head_dim=8",
    ),
    "records-qwen3.5": (
        "model={arch: qwen3_5_text, layer_types: [linear_attention, full_attention], ffn_hidden_size: 40}",
        "data={train: records.jsonl, seq_length: 40}",
        "data.val_fraction=0.1",
    ),
    "sparse": (
        "model={arch: qwen3_moe, num_attention_heads: 4, num_key_value_heads: 2, num_experts: 4}",
        "model.ffn_hidden_size=16",
        "model.router_z_loss=0.01",
    ),
    # Rounding to 16 bits may change a token's choice of experts, unless it takes all of them.
    "sparse-all": ("model={arch: mixtral, num_experts: 2, ffn_hidden_size: 16}",),
    "records-shared": (
        "model={arch: qwen2_moe, num_layers: 3, num_attention_heads: 4, num_experts: 6}",
        "model.experts_per_token=3",
        "model.mlp_layer_types=[sparse, dense]",
        "model.expert_hidden_size=10",
        "data={train: records.jsonl, seq_length: 40}",
        "data.val_fraction=0.1",
    ),
    "frozen-experts": (
        "model={arch: olmoe, num_experts: 4, ffn_hidden_size: 16}",
        "optim.groups=[{match: ['*.0.experts.*', '*.experts.3.*', '*.1.router.*'], freeze: true}]",
    ),
    "lora-sparse": (
        "model={from: base-records-shared, num_layers: 3, num_attention_heads: 4, router_aux_loss: 0.1}",
        "lora={r: 8, base_precision: nf4}",
    ),
    # The five steps have 7, 2, 7, 2 and 7 samples.
    "short-epochs": ("trainer.max_steps=5", "trainer.limit_train_batches=3", "data.epoch_batch_size=3"),
    # input.txt and tiny.yaml are joined into one stream, and validation takes part of its held-out end.
    "joined": (
        "data.train={path: '[it]*.*', format: text}",
        "data.join_files=true",
        "data.val_fraction=0.1",
        "trainer.limit_val_batches=2",
    ),
    # Prompts and completions of many lengths lie end to end.
    "records": ("data.train=records.jsonl", "data.val_fraction=0.1", "data.seq_length=40"),
    "records-llama": (
        "model={arch: llama, num_attention_heads: 4, num_key_value_heads: 2, ffn_hidden_size: 40}",
        "model.vocab_size=131",
        "data={train: records.jsonl, seq_length: 40}",
        "data.val_fraction=0.1",
    ),
    "records-packed": (
        "data={train: records.jsonl, seq_length: 40, pack: true, isolate_documents: true}",
        "data.val_fraction=0.1",
    ),
    # The bases of these adapters are runs of one step, which `train_layout` makes.
    "lora": (
        "model.from=base-deep",
        "model.num_layers=5",
        "model.num_attention_heads=4",
        "lora={r: 3, dropout: 0.2, target_modules: [all-linear, lm_head]}",
    ),
    "lora-records": (
        "model={from: base-llama, num_attention_heads: 4}",
        "data={train: records.jsonl, seq_length: 16}",
        "data.val_fraction=0.1",
        "lora={r: 4, dropout: 0.2, target_modules: [k_proj, o_proj, up_proj, lm_head]}",
        "lora.modules_to_save=[norm, v_proj]",
    ),
    "lora-nf4": ("model={from: base-qwen3, num_attention_heads: 8}", "lora={r: 8, base_precision: nf4}"),
    "lora-qwen3.5": ("model.from=base-qwen3.5", "lora={r: 4, dropout: 0.2, base_precision: nf4}"),
    "dpo": (
        "model={num_layers: 3, num_attention_heads: 4, vocab_size: 131}",
        "data={train: pairs.jsonl, seq_length: 24}",
        "data.val_fraction=0.15",
        "objective={name: dpo, beta: 0.3}",
    ),
    "dpo-lora": (
        "model={from: base-llama, num_attention_heads: 4}",
        "data={train: pairs.jsonl, seq_length: 16}",
        "data.val_fraction=0.15",
        "lora={r: 4, dropout: 0.2, target_modules: [all-linear, lm_head]}",
        "objective={name: dpo, loss_type: ipo}",
    ),
    # The teachers are of another family than their students, and have other widths and heads.
    "distill": (
        "model={num_attention_heads: 4, vocab_size: 256}",
        "objective={name: distill, teacher: base-teacher, temperature: 2, alpha: 0.7}",
    ),
    "distill-sparse": ("objective={name: distill, teacher: base-sparse}",),
    "distill-lora": (
        "model={from: base-teacher, hidden_size: 40, num_attention_heads: 8, num_layers: 3}",
        "data={train: records.jsonl, seq_length: 16}",
        "data.val_fraction=0.1",
        "lora={r: 4, base_precision: nf4}",
        "objective={name: distill, teacher: base-teacher, alpha: 0.5}",
    ),
    "teacher": (
        "model={arch: gemma2, hidden_size: 40, num_attention_heads: 8, num_key_value_heads: 4}",
        "model.num_layers=3",
        "model.head_dim=6",
        "model.ffn_hidden_size=48",
        "model.sliding_window=5",
    ),
    "frozen": (
        "optim.groups=[{match: ['token_*', '*.0.up.*'], freeze: true}, {match: '*norm*', lr_multiplier: 3}]",
    ),
    # The backward pass stops at the fourth of five layers, so the first stages of a pipeline have none.
    "frozen-bottom": (
        "model={num_layers: 5, num_attention_heads: 4, vocab_size: 131, tie_embeddings: false}",
        "optim.groups=[{match: ['*embedding*', '*.[012].*', '*.3.query.*', '*.4.down.w*'], freeze: true}]",
    ),
    # Only the norms are trained, so gradients pass through frozen matrices and a frozen head.
    "frozen-matrices": (
        "model={arch: qwen3, num_attention_heads: 4, num_key_value_heads: 2, ffn_hidden_size: 40}",
        "optim.groups=[{match: '*norm*', freeze: false}, {match: '*', freeze: true}]",
    ),
}
BASES = {
    "lora": "deep",
    "lora-records": "llama",
    "lora-nf4": "qwen3",
    "lora-qwen3.5": "qwen3.5",
    "lora-sparse": "records-shared",
}
BASES |= {"dpo-lora": "llama", "distill": "teacher", "distill-lora": "teacher", "distill-sparse": "sparse"}
# The model "speech" trains with both dropouts, SpecAugment, error rates, clipping, a batch that no rank count
# divides, and past the end of an epoch. It needs a workspace that `add_speech` has prepared.
SPEECH_EXPERIMENT = (
    "model={dropout: 0.1, attention_dropout: 0.1}",
    "trainer={global_batch_size: 7, max_steps: 5, gradient_clip_val: 0.5}",
    "speech={ctc_norm: target, train_eval_percent: 70}",
    "speech.spec_augment={start_step: 3, freq_width: 4, time_share: 0.2}",
    "optim={lr: 2e-3, sched: {name: CosineAnnealing, warmup_steps: 1}}",
    "amp.initial_scale=256",
)
# With these overrides a run saves its initial weights.
NO_UPDATE = ("optim.lr=0", "optim.sched=null", "trainer.max_steps=1")
# The key bias's true gradient is zero, and optimizers that normalise would blow its rounding noise up.
NO_KEY_BIAS = "optim.groups=[{match: '*.key.bias', freeze: true}]"
OPTIMIZERS = {
    "adamw": (),
    "sgd": ("optim.momentum=0.9", "optim.lr=0.1"),
    "adam": ("optim.amsgrad=true", "optim.weight_decay=0.01"),
    "adadelta": ("optim.lr=1",),
    "adamax": (),
    "adagrad": ("optim.eps=1e-4",),
    "rmsprop": ("optim.centered=true", "optim.momentum=0.5", "optim.lr=2e-4", "optim.eps=1e-6"),
    "rprop": (NO_KEY_BIAS, "optim.lr=1e-5"),
    "novograd": (
        NO_KEY_BIAS,
        "optim.luc=true",
        "optim.luc_trust=0.05",
        "optim.amsgrad=true",
        "optim.lr=0.02",
    ),
    "adafactor": (NO_KEY_BIAS, "optim.relative_step=false", "optim.beta1=0.5", "optim.lr=0.05"),
    "adan": ("optim.max_grad_norm=0.3",),
    "lamb": ("optim.lr=0.02",),
    "fused_adam": (),
    "muon": (),
}
SHORT_NAMES = {
    "device": "trainer.device",
    "ranks": "trainer.devices",
    "threads": "trainer.threads",
    "micro": "trainer.micro_batch_size",
    "head": "trainer.head_chunk_tokens",
    "precision": "trainer.precision",
    "graphs": "trainer.cuda_graphs",
    "chunk": "parallel.grad_allreduce_chunk_size_mb",
    "overlap": "parallel.async_grad_allreduce",
    "parts": "parallel.async_tensor",
    "registered": "parallel.register_buffers",
    "split_keys": "trainer.split_key_gradient",
    "gelu": "trainer.gelu_epilogue",
    "bias_sums": "trainer.bias_grad_epilogue",
    "zero": "parallel.zero_stage",
    "keep": "parallel.persistence_threshold",
    "group": "parallel.sub_group_size",
    "offload": "parallel.offload",
    "tensor": "parallel.tensor",
    "sequence": "parallel.sequence",
    "pipeline": "parallel.pipeline",
    "context": "parallel.context",
    "expert": "parallel.expert",
    "virtual": "parallel.virtual_stages",
    "layers": "parallel.stage_layers",
    "recompute": "model.recompute",
    "accumulate32": "amp.fp32_grad_accum",
    "reduce32": "amp.fp32_grad_reduce",
    "moments": "optim.state_precision",
}
# A row on cuda that does not set `ranks` runs on all of these GPUs.
SIMULATED_GPUS = {"CUDA_SIM_DEVICES": "8"}


def row(model, long=False, **settings):
    marks = [needs_simulator] * (settings.get("device") == "cuda") + [pytest.mark.long] * long
    return pytest.param(
        model, settings, marks=marks, id="-".join([model, *(f"{k}={v}" for k, v in settings.items())])
    )


def overrides_of(model, optimizer="adamw", **settings):
    """Spells a row out as overrides of tiny.yaml."""
    overrides = [*SPEECH_EXPERIMENT] if model == "speech" else [*TEXT_EXPERIMENT, *MODELS[model]]
    if optimizer != "adamw":
        overrides += [f"optim.name={optimizer}", *OPTIMIZERS[optimizer]]
    settings = {"precision": "fp32", **settings}
    if settings.get("zero") == 3:
        # This threshold keeps the position embedding, the norms and the biases gathered.
        settings = {"keep": 600, **settings}
    if settings.get("offload") == "nvme":
        overrides.append("parallel.offload_dir=swap")
    return last_of_each_key(*overrides, *(f"{SHORT_NAMES[name]}={value}" for name, value in settings.items()))


def train_layout(workspace, model, *overrides, env=None, status=0, name=None, **settings):
    if model in BASES and not (workspace.path / f"base-{BASES[model]}").exists():
        train_layout(
            workspace, BASES[model], "trainer.max_steps=1", "optim.sched=null", name=f"base-{BASES[model]}"
        )
    return workspace.train(
        *overrides_of(model, **settings),
        *overrides,
        program=program_for(settings.get("device")),
        env=SIMULATED_GPUS | (env or {}),
        status=status,
        name=name,
    )


class OneProcess:
    """The runs of one CPU process that layouts are held to. Each is trained once, when first needed."""

    def __init__(self, workspace):
        self._train = functools.cache(functools.partial(train_layout, workspace))

    def run(self, model, optimizer="adamw", precision="fp32"):
        return self._train(model, optimizer=optimizer, precision=precision)

    def assert_matches(self, run, model, settings):
        optimizer, precision = settings.get("optimizer", "adamw"), settings.get("precision", "fp32")
        expected = self.run(model, optimizer)
        assert_close(run, expected, precision)
        assert run.column("tokens") == expected.column("tokens")
        if precision == "fp32":
            return
        start = self._train(model, *NO_UPDATE).state()

        def change(other):
            return {name: weight - start[name] for name, weight in other.state().items()}

        # A layout also rounds its sums and moments, which may at most double the error that 16 bits cause.
        rounding = distance(change(self.run(model, optimizer, precision)), change(expected))
        assert distance(change(run), change(expected)) < 2 * rounding
