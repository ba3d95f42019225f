"""The tables from which the random tests draw experiments and layouts. A new feature adds a row to them."""

import itertools
import json
import random
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from support import speech_corpus
from support.data_files import write_jsonl
from support.harness import sample_text
from support.tokenizer_zoo import install


@dataclass
class Draw:
    """With probability `chance`, and if `when(settings)` holds, sets `key` to one of `values`.

    `values` is a list, or a function that gives one from the settings of the rows above.
    A key with no dot is not a config key: it only steers later rows.
    """

    key: str
    values: list | Callable
    chance: float = 1
    when: Callable = lambda settings: True


def has(key, *values):
    return lambda settings: settings.get(key) in values


def lacks(key, *values):
    return lambda settings: settings.get(key) not in values


def optimizer(*names):
    return has("optim.name", *names)


FLAG = [True, False]
SPEECH, TEXT = has("model.arch", "speech"), lacks("model.arch", "speech")
ROTARY_FAMILIES = [
    *(
        "llama",
        "qwen2",
        "qwen3",
        "qwen3_5_text",
        "mistral",
        "gemma2",
        "gemma3_text",
        "phi3",
        "olmo2",
        "olmo3",
    ),
    *("smollm3", "granite"),
]
SPARSE_FAMILIES = ["mixtral", "olmoe", "qwen2_moe", "qwen3_moe", "qwen3_5_moe_text"]
SPARSE, DENSE = has("model.arch", *SPARSE_FAMILIES), lacks("model.arch", *SPARSE_FAMILIES)
ROTARY = has("model.arch", *ROTARY_FAMILIES, *SPARSE_FAMILIES)
LAYER_TYPES = [["sliding_attention", "full_attention"], ["sliding_attention", "linear_attention"]]
HALF = has("trainer.precision", "bf16", "fp16")
FP16 = has("trainer.precision", "fp16")

RATES = {
    **dict.fromkeys(["adam", "adamw", "fused_adam", "adamax", "adagrad", "adan"], 2e-3),
    **dict.fromkeys(["novograd", "lamb", "adafactor", "muon"], 1e-2),
    **{"sgd": 0.1, "adadelta": 0.5, "rmsprop": 3e-4, "rprop": 1e-5},
}
TOKEN_FILES = [{"path": f"{name}.bin", "format": "uint16"} for name in ("first", "second")]
SOURCES = {
    "text": ["input.txt"],
    "notes": ["notes/*.txt"],
    "tokens": [TOKEN_FILES, [{**TOKEN_FILES[0], "weight": 2}, {**TOKEN_FILES[1], "weight": 1}]],
    "documents": ["documents.jsonl"],
    "completions": ["completions.jsonl"],
    "chats": ["chats.jsonl"],
    "speech": ["corpus/train.lst"],
}
FINE_TUNING = has("corpus", "completions", "chats")
DPO, DISTILL = has("objective.name", "dpo"), has("objective.name", "distill")
SCHEDULES = [
    {"name": "CosineAnnealing", "warmup_steps": 2, "min_lr_ratio": 0.2},
    {"name": "WarmupStableDecay", "warmup_steps": 1, "decay_steps": 2},
    {"name": "StepLR", "step_size": 2, "gamma": 0.6},
    # No loss falls by nine tenths, so rounding cannot decide whether an epoch is a plateau.
    {"name": "ReduceLROnPlateau", "patience": 0, "factor": 0.7, "threshold": 0.9},
]


def heads(settings):
    return settings.get("model.num_key_value_heads", settings.get("model.num_attention_heads"))


def optimizers(settings):
    """In a window of one, queries and keys have a true gradient of zero, and Rprop follows its rounding."""
    return [name for name in RATES if name != "rprop" or settings.get("model.sliding_window") != 1]


def groups(settings):
    last = f"layers.{settings['model.num_layers'] - 1}.*"
    patterns = ["layers.0.*", last, "*norm*", "*value.*", "*.down.weight"]
    patterns += ["token_embedding.*"] * TEXT(settings)
    changes = [{"freeze": True}, {"lr_multiplier": 0.3}]
    changes += [{"weight_decay": 0.4}] * (settings["optim.name"] != "rprop")
    single = [[{"match": pattern, **change}] for pattern in patterns for change in changes]
    # These train only what the pattern matches, so that the backward pass may stop early.
    only = [[{"match": pattern, "freeze": False}, {"match": "*", "freeze": True}] for pattern in patterns]
    return single + only


# These rows decide what is trained, and so may change the result.
EXPERIMENT = [
    Draw("run.seed", list(range(1000))),
    Draw("model.arch", ["gpt2", "gpt2", "gpt_neox", "speech", "speech", *ROTARY_FAMILIES, *SPARSE_FAMILIES]),
    Draw("model.num_layers", [1, 2, 3, 4, 5]),
    Draw("model.num_key_value_heads", [1, 2, 3, 4], when=ROTARY),
    Draw("model.num_attention_heads", lambda s: [heads(s), 2 * heads(s)] if ROTARY(s) else [1, 2, 3, 4]),
    Draw("model.head_dim", [4, 6, 8], when=ROTARY),
    Draw("model.hidden_size", lambda s: [19, 24, 32] if ROTARY(s) else [6 * heads(s), 10 * heads(s)]),
    Draw("model.ffn_hidden_size", [24, 36, 48, 41]),
    Draw("model.bias", FLAG, 0.3, DENSE),
    Draw("model.activation", ["gelu", "relu2", "swiglu"], 0.3, DENSE),
    Draw("model.num_experts", [2, 4, 6, 12], when=SPARSE),
    Draw("model.experts_per_token", lambda s: [1, 2, s["model.num_experts"]], when=SPARSE),
    Draw("model.norm_topk_prob", FLAG, 0.5, SPARSE),
    Draw("model.shared_expert", FLAG, 0.5, SPARSE),
    Draw("model.mlp_layer_types", [["sparse", "dense"]], 0.3, SPARSE),
    Draw("model.router_z_loss", [0.01], 0.5, SPARSE),
    Draw("model.dropout", [0.1, 0.25], 0.4),
    Draw("model.attention_dropout", [0.15], 0.3),
    Draw("model.zero_init_outputs", [True], 0.1),
    Draw("model.tie_embeddings", FLAG, 0.4, TEXT),
    Draw("model.logit_softcap", [1, 10], 0.2, TEXT),
    Draw("model.layer_types", LAYER_TYPES, 0.4, TEXT),
    Draw("model.sliding_window", [1, 3, 10], when=lambda s: "model.layer_types" in s),
    Draw(
        "model.linear_num_key_heads",
        lambda s: [heads(s)],
        when=lambda s: s.get("model.layer_types") == LAYER_TYPES[1] and s["model.num_layers"] > 1,
    ),
    Draw("model.attention_softcap", [0.5], 0.2),
    Draw("model.parallel_residual", FLAG, 0.2),
    Draw("model.residual_multiplier", [0.7], 0.2),
    # The data, whose files write_corpus makes.
    Draw("corpus", lambda s: ["speech"] if SPEECH(s) else [name for name in SOURCES if name != "speech"]),
    Draw("data.train", lambda s: SOURCES[s["corpus"]]),
    Draw("data.seq_length", lambda s: [48, 60, 53] if FINE_TUNING(s) else [8, 12, 24, 15], when=TEXT),
    Draw("model.vocab_size", [11, 64, 131], when=has("corpus", "tokens")),
    Draw("data.tokenizer", ["tok"], when=has("corpus", "documents", "completions", "chats")),
    Draw("data.chat_format", ["chatml"], when=has("corpus", "chats")),
    Draw("data.pack", [True], 0.5, FINE_TUNING),
    Draw("objective.name", ["dpo"], 0.8, lambda s: s["corpus"] == "completions" and "data.pack" not in s),
    Draw("objective.loss_type", ["hinge", "ipo"], 0.4, DPO),
    Draw("objective.name", ["distill"], 0.3, has("corpus", "text", "notes")),
    Draw("objective.teacher", ["teacher"], when=DISTILL),
    Draw("objective.temperature", [0.5, 2], 0.6, DISTILL),
    Draw("objective.alpha", [0.3], 0.6, DISTILL),
    Draw("data.isolate_documents", [True], 0.5, has("corpus", "tokens", "documents", "completions", "chats")),
    Draw("data.delimiter_id", [0], when=lambda s: s["corpus"] == "tokens" and "data.isolate_documents" in s),
    Draw("data.join_files", [True], 0.6, has("corpus", "notes", "documents")),
    Draw("data.shuffle", [False], 0.3),
    Draw("data.drop_last", FLAG, 0.3),
    Draw("data.val", ["corpus/test.lst"], when=SPEECH),
    Draw("data.val", [{"one": TOKEN_FILES[0], "both": TOKEN_FILES}], when=has("corpus", "tokens")),
    Draw("data.val", ["notes/*.txt"], when=has("corpus", "notes")),
    Draw("data.val_fraction", [0.15], when=lambda s: "data.val" not in s),
    Draw("speech.sample_rate", [speech_corpus.RATE], when=SPEECH),
    Draw("speech.mel_bins", [9, 12], when=SPEECH),
    Draw("speech.conv_stride", [1, 2, 3], when=SPEECH),
    Draw("speech.ctc_norm", ["input", "target"], 0.5, SPEECH),
    Draw("speech.spec_augment", [{"start_step": 2, "freq_width": 2, "time_width": 3}], 0.5, SPEECH),
    # The loop.
    Draw("trainer.max_steps", [4, 5, 6]),
    Draw("trainer.global_batch_size", [1, 2, 3, 5, 7, 8]),
    Draw("trainer.limit_train_batches", [2, 3], 0.2),
    Draw("trainer.val_check_interval", [2, 3], 0.7),
    Draw("trainer.limit_val_batches", [1, 2], 0.4),
    Draw("trainer.gradient_clip_val", [0, 0.2], 0.6),
    Draw("spikes.skip_positions", [[[3, 7]]], 0.1),
    # Rounding to 16 bits may change a token's choice of experts, unless it takes all of them.
    Draw(
        "trainer.precision",
        ["bf16", "fp16"],
        0.25,
        lambda s: s.get("model.experts_per_token") == s.get("model.num_experts"),
    ),
    Draw("amp.fp32_grad_accum", [False], 0.3, HALF),
    Draw("amp.fp32_grad_reduce", [False], 0.3, HALF),
    Draw("amp.initial_scale", [8], when=FP16),  # At so low a scale no step comes near an overflow.
    Draw("amp.loss_scale_window", [3], when=FP16),
    Draw("amp.on_overflow", ["retry"], 0.5, FP16),
    # The optimizer. With a tiny epsilon, a gradient that is only rounding noise would get a whole step.
    Draw("optim.name", optimizers),
    Draw("optim.lr", lambda s: [RATES[s["optim.name"]]]),
    Draw("optim.eps", [1e-4], when=lacks("optim.name", "sgd", "rprop", "adadelta", "adafactor", "muon")),
    Draw("optim.eps", [[1e-10, 1e-3]], when=optimizer("adafactor")),
    Draw("optim.adamw_eps", [1e-4], when=optimizer("muon")),
    Draw("optim.weight_decay", [0, 0.2], 0.7, lacks("optim.name", "rprop")),
    Draw("optim.momentum", [0.7], 0.6, optimizer("sgd", "rmsprop", "muon")),
    Draw("optim.nesterov", FLAG, when=lambda s: "optim.momentum" in s and s["optim.name"] != "rmsprop"),
    Draw("optim.amsgrad", [True], 0.5, optimizer("adam", "adamw", "novograd")),
    Draw("optim.centered", [True], 0.5, optimizer("rmsprop")),
    Draw("optim.luc", [True], 0.5, optimizer("novograd")),
    Draw("optim.max_grad_norm", [0.3], 0.5, optimizer("adan", "lamb")),
    Draw("optim.relative_step", [False], when=optimizer("adafactor")),
    Draw("optim.beta1", [0.6], 0.5, optimizer("adafactor")),
    Draw("optim.state_precision", ["bf16"], 0.4, HALF),
    Draw("optim.sched", SCHEDULES, 0.5),
    Draw("optim.groups", groups, 0.5),
]

MOST_RANKS = 4


def meshes(settings):
    """The (data, tensor, pipeline) sizes that the model allows."""
    return [
        (data, tensor, pipeline)
        for data, tensor, pipeline in itertools.product(range(1, MOST_RANKS + 1), repeat=3)
        if data * tensor * pipeline <= MOST_RANKS
        and heads(settings) % tensor == settings["model.ffn_hidden_size"] % tensor == 0
        and pipeline <= (1 if DISTILL(settings) else settings["model.num_layers"])
    ]


def stage_layers(settings):
    layers = settings["model.num_layers"]
    chunks = settings["parallel.pipeline"] * settings.get("parallel.virtual_stages", 1)
    splits = itertools.product(range(1, layers + 1), repeat=chunks)
    return [split for split in splits if sum(split) == layers]


def splits_sequences(settings):
    tensor, context = settings["parallel.tensor"], settings.get("parallel.context", 1)
    return tensor > 1 and TEXT(settings) and settings["data.seq_length"] % (tensor * context) == 0


def has_linear_attention(settings):
    if "model.layer_types" in settings:
        return "model.linear_num_key_heads" in settings
    return settings["model.arch"].startswith("qwen3_5")


def context_degrees(settings):
    """Context parallelism takes its ranks from those that would be data-parallel."""
    data, tensor, _ = settings["mesh"]
    query_heads, key_heads = settings["model.num_attention_heads"] // tensor, heads(settings) // tensor
    return [
        degree
        for degree in range(2, data + 1)
        if TEXT(settings)
        and not has_linear_attention(settings)
        and data % degree == query_heads % degree == settings["data.seq_length"] % degree == 0
        and 0 in (key_heads % degree, degree % key_heads)
    ]


def expert_degrees(settings):
    data = settings["mesh"][0] // settings.get("parallel.context", 1)
    return [
        degree
        for degree in range(2, data + 1)
        if SPARSE(settings) and data % degree == settings["model.num_experts"] % degree == 0
    ]


PIPELINE = lacks("parallel.pipeline", 1)

# These rows decide how it is trained, and so must not change the result.
LAYOUT = [
    Draw("mesh", meshes),
    Draw("trainer.devices", lambda s: [s["mesh"][0] * s["mesh"][1] * s["mesh"][2]]),
    Draw("parallel.tensor", lambda s: [s["mesh"][1]]),
    Draw("parallel.pipeline", lambda s: [s["mesh"][2]]),
    Draw("parallel.context", context_degrees, 0.5, context_degrees),
    Draw("parallel.expert", expert_degrees, 0.8, expert_degrees),
    Draw("parallel.sequence", [True], 0.6, splits_sequences),
    Draw("parallel.virtual_stages", [2], 0.6, lambda s: 1 < s["mesh"][2] <= s["model.num_layers"] // 2),
    Draw("parallel.stage_layers", stage_layers, 0.3, PIPELINE),
    Draw("parallel.zero_stage", [0, 1, 2, 3]),
    Draw("parallel.persistence_threshold", [0, 30, 600], 0.9, has("parallel.zero_stage", 3)),
    Draw("parallel.offload", ["cpu", "nvme"], 0.4),
    Draw("parallel.offload_dir", ["swap"], when=has("parallel.offload", "nvme")),
    Draw("parallel.sub_group_size", [311, 2000], 0.4),
    Draw("parallel.grad_allreduce_chunk_size_mb", [0, 0.002, 0.01], 0.4),
    Draw("parallel.async_grad_allreduce", [False], 0.3),
    Draw("parallel.async_tensor", [True], 0.4, lacks("parallel.tensor", 1)),
    Draw("trainer.gelu_epilogue", [True], 0.2),
    Draw("model.recompute", ["selective", "full"], 0.5),
    Draw("trainer.micro_batch_size", lambda s: [1, 2, 3][: s["trainer.global_batch_size"]], 0.7),
    Draw("trainer.head_chunk_tokens", [1, 7, 20], 0.3),
    Draw("trainer.threads", [2], 0.1),
    Draw("checkpoint.buffer_mb", [0.01, 0.1], 0.3),
    Draw("data.pad", [True], 0.3, lambda s: FINE_TUNING(s) and not DPO(s)),
]


def write_corpus(workspace, settings, rng):
    def words(most):
        return " ".join(sample_text(12 * most, rng.randrange(2**32)).split()[: rng.randint(1, most)])

    def turns():
        return [{"role": role, "content": words(2)} for role in ["user", "assistant"] * rng.randint(1, 2)]

    corpus, folder, count = settings["corpus"], workspace.path, rng.randint(50, 70)
    if "data.tokenizer" in settings:
        install(workspace, "qwen")
    if DISTILL(settings):
        shape = "model={arch: llama, hidden_size: 24, num_attention_heads: 12, ffn_hidden_size: 36}"
        workspace.train(shape, "data.seq_length=24", name="teacher")
    if corpus == "text":
        (folder / "input.txt").write_text(sample_text(rng.randint(400, 900), count))
    elif corpus == "notes":
        (folder / "notes").mkdir()
        for number, size in enumerate([300, *(rng.randint(3, 60) for _ in range(8))]):
            (folder / f"notes/{number}.txt").write_text(sample_text(size, number))
    elif corpus == "tokens":
        for source in TOKEN_FILES:
            ids = [rng.randrange(settings["model.vocab_size"]) for _ in range(rng.randint(130, 300))]
            workspace.write_tokens(source["path"], [token * (rng.random() < 0.85) for token in ids])
    elif corpus == "documents":
        write_jsonl(folder / "documents.jsonl", [{"text": words(12)} for _ in range(count)])
    elif DPO(settings):
        pairs = [
            {"prompt": words(3), "chosen": " " + words(12), "rejected": "-" + words(12)} for _ in range(count)
        ]
        write_jsonl(folder / "completions.jsonl", pairs)
    elif corpus == "completions":
        records = [{"prompt": words(8), "completion": " " + words(12)} for _ in range(count)]
        write_jsonl(folder / "completions.jsonl", records)
    elif corpus == "chats":
        write_jsonl(folder / "chats.jsonl", [{"messages": turns()} for _ in range(count)])
    else:
        speech_corpus.add_speech(workspace)


class RandomCase:
    """One experiment, with its files in a workspace. The seed and the case's number decide all of it."""

    CONFIG = "random.yaml"

    def __init__(self, workspace, name):
        self.workspace, self.name = workspace, name
        self.settings = {"trainer.device": "cpu", "trainer.threads": 1, "data.cache_dir": "cache"}
        self.settings |= self.draw(EXPERIMENT)
        (workspace.path / self.CONFIG).write_text("{}\n")
        write_corpus(workspace, self.settings, self.rng("corpus"))

    def rng(self, *purpose):
        return random.Random(repr((self.name, *purpose)))

    def draw(self, table, *purpose):
        """Each key has a generator of its own, so that a new row leaves the draws of the others alone."""
        drawn = {}
        for row in table:
            settings, rng = self.settings | drawn, self.rng(row.key, *purpose)
            if row.when(settings) and rng.random() < row.chance:
                drawn[row.key] = rng.choice(row.values(settings) if callable(row.values) else row.values)
        return drawn

    def overrides(self, name, more):
        """Returns the run's overrides, and prints its command for pytest to show if the case fails."""
        settings = {"run.dir": name, **self.settings, **more}
        words = [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in settings.items()
            if "." in key
        ]
        print(shlex.join(["trainer", "train", self.CONFIG, *words]))
        return words

    def train(self, name, more=(), **options):
        overrides = self.overrides(name, dict(more))
        return self.workspace.train(*overrides, name=name, config=self.CONFIG, **options)
