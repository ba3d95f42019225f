#include "trainer/config/keys.h"

#include <limits>
#include <utility>

#include "trainer/config/value_types.h"

namespace trainer {
namespace {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

class Table {
 public:
  template <typename T>
  Table& key(const char* name, T& field, const ValueType<T>& type, const char* help) {
    keys.push_back({.name = name,
                    .type = type.description,
                    .help = help,
                    .read =
                        [&field, read = type.read](const Node& node) {
                          std::optional<T> value = read(node);
                          if (value) field = std::move(*value);
                          return value.has_value();
                        },
                    .write = [&field, write = type.write] { return write(field); }});
    return *this;
  }

  // A key that has one possible value in this version.
  template <typename T>
  Table& fixed(const char* name, const T& value, const ValueType<T>& type, const char* help) {
    keys.push_back({.name = name,
                    .type = type.write(value).text + " in this version",
                    .help = help,
                    .read = [value, read = type.read](const Node& node) { return read(node) == value; },
                    .write = [node = type.write(value)] { return node; }});
    return *this;
  }

  Table& fixed(const char* name, const char* word, const char* help) {
    return fixed(name, std::string(word), one_of({word}), help);
  }

  void required() { keys.back().required = true; }
  void may_change(Change change = Change::kFree) { keys.back().change = change; }

  std::vector<Key> keys;
};

ValueType<std::optional<int64_t>> size() { return maybe(integer(1, kLargestSize)); }
ValueType<std::optional<int64_t>> size_or_auto() { return maybe(integer(1, kLargestSize), "auto"); }

void declare(Table& t, Config::Run& c) {
  t.key("run.dir", c.dir, text("a path"), "The run's folder; by default runs/NAME, after the config file.")
      .may_change();
  t.key("run.seed", c.seed, integer(0, std::numeric_limits<int64_t>::max()),
        "Decides the initial weights, the data order and dropout.");
}

void declare(Table& t, Config::Trainer& c) {
  t.key("trainer.device", c.device, one_of({"auto", "cuda", "cpu"}),
        "auto takes the GPU if there is one; cuda never falls back.")
      .may_change();
  t.key("trainer.devices", c.devices, maybe(devices(), "auto"),
        "Processes to start on this host; auto is one per GPU, or one on a CPU.")
      .may_change();
  t.key("trainer.threads", c.threads, maybe(integer(1, 1024), "auto"),
        "Threads per CPU rank; auto shares out the processors that the job may use.")
      .may_change();
  t.key("trainer.precision", c.precision, maybe(precision(), "auto"),
        "Of weights and activations; auto is bf16 on a GPU that has it, else fp16, and fp32 on a CPU.");
  t.key("trainer.max_steps", c.max_steps, maybe(integer(1)),
        "Updates to apply. This or max_epochs is required.")
      .may_change(Change::kLaterEnd);
  t.key("trainer.max_epochs", c.max_epochs, size(), "Passes over the data; the earlier limit ends the run.")
      .may_change(Change::kLaterEnd);
  t.key("trainer.global_batch_size", c.global_batch_size, integer(1, kLargestSize),
        "Samples per update, over all ranks.")
      .required();
  t.key("trainer.micro_batch_size", c.micro_batch_size, size_or_auto(),
        "Samples per pass on one rank; auto is the largest that is useful and fits total memory.")
      .may_change();
  t.key("trainer.head_chunk_tokens", c.head_chunk_tokens, size_or_auto(), "Rows of logits held at once.")
      .may_change();
  t.key("trainer.gradient_clip_val", c.gradient_clip_val, non_negative(),
        "Gradients are multiplied by min(1, this / (norm + 1e-6)); 0 is off.");
  t.key("trainer.log_every_n_steps", c.log_every_n_steps, integer(1),
        "For the console; metrics.jsonl has every step.")
      .may_change();
  t.key("trainer.val_check_interval", c.val_check_interval, maybe(integer(1)),
        "Steps between validations; there is also one at the end.")
      .may_change();
  t.key("trainer.limit_val_batches", c.limit_val_batches, size(),
        "Global batches to score from each validation set; null is all.")
      .may_change();
  t.key("trainer.deterministic", c.deterministic, boolean(),
        "false allows a faster attention backward pass on a GPU, whose last bits vary between runs.");
  t.key("trainer.cuda_graphs", c.cuda_graphs, boolean(),
        "Replays each pass as one CUDA graph; it changes no bit.")
      .may_change();
}

void declare(Table& t, Config::Model& c) {
  t.key("model.arch", c.arch, maybe(one_of({"gpt2"})), "By default gpt2, or that of model.from.");
  t.key("model.from", c.from, maybe(text("a path")),
        "A Hugging Face folder, run or checkpoint that gives the shape and the initial weights.");
  t.key("model.num_layers", c.num_layers, maybe(integer(1, 4096)), "Required without model.from.");
  t.key("model.hidden_size", c.hidden_size, maybe(integer(1, 65536)), "Required without model.from.");
  t.key("model.num_attention_heads", c.num_attention_heads, size(), "Required without model.from.");
  t.key("model.num_key_value_heads", c.num_key_value_heads, size(), "gpt2 has one per attention head.");
  t.key("model.ffn_hidden_size", c.ffn_hidden_size, size(), "By default 4 times hidden_size.");
  t.key("model.vocab_size", c.vocab_size, size(),
        "By default the tokenizer's; token files without one need it.");
  t.key("model.max_position_embeddings", c.max_position_embeddings, size(), "By default data.seq_length.");
  t.key("model.bias", c.bias, maybe(boolean()), "Biases in linear layers and norms; by default true.");
  t.key("model.tie_embeddings", c.tie_embeddings, maybe(boolean()),
        "The head shares the token embedding; by default true.");
  t.key("model.dropout", c.dropout, below_one(),
        "On the embeddings and both residual branches; never taken from model.from.");
  t.key("model.attention_dropout", c.attention_dropout, below_one(), "On the attention probabilities.");
  t.fixed("model.recompute", "none", "Activations are kept, not recomputed.").may_change();
}

void declare(Table& t, Config::Data& c) {
  t.key("data.train", c.train, sources(), "Text or token files; format is text, uint16 or uint32.")
      .required();
  t.key("data.val", c.val, maybe(named_sources()), "Validation sets.").may_change();
  t.key("data.val_fraction", c.val_fraction, below_one(),
        "Holds out the tail of each training file as set val.");
  t.key("data.tokenizer", c.tokenizer, maybe(one_of({"bytes"})),
        "For text; by default that of model.from, or bytes from scratch.");
  t.key("data.seq_length", c.seq_length, integer(1, kLargestSize), "Tokens per sample.").required();
  t.key("data.shuffle", c.shuffle, boolean(), "Gives each epoch its own order.");
}

void declare(Table& t, Config::Optim& c) {
  t.key("optim.name", c.name, one_of({"adam", "adamw"}), "As in torch.optim.");
  t.key("optim.lr", c.lr, non_negative(), "The peak learning rate.").required();
  t.key("optim.betas", c.betas, betas(), "Decay rates of the two moments.");
  t.key("optim.eps", c.eps, positive(), "Added to the root of the second moment.");
  t.key("optim.weight_decay", c.weight_decay, maybe(non_negative()),
        "By default 0 for adam and 0.01 for adamw. Biases and norms take none.");
  Config::Optim::Sched& s = c.sched;
  t.key("optim.sched.name", s.name, maybe(one_of({"CosineAnnealing"})),
        "Without a schedule the rate is constant.");
  t.key("optim.sched.max_steps", s.max_steps, maybe(integer(1)),
        "The schedule's length where trainer.max_steps is not set; by default that of max_epochs.");
  t.key("optim.sched.warmup_steps", s.warmup_steps, maybe(integer(0)),
        "Steps of linear warm-up; by default 0.");
  t.key("optim.sched.warmup_ratio", s.warmup_ratio, maybe(share()), "warmup_steps as a share of the length.");
  t.key("optim.sched.constant_steps", s.constant_steps, maybe(integer(0)),
        "Final steps at min_lr; by default 0.");
  t.key("optim.sched.constant_ratio", s.constant_ratio, maybe(share()),
        "constant_steps as a share of the length.");
  t.key("optim.sched.min_lr", s.min_lr, maybe(non_negative()), "The final rate; by default 0.");
  t.key("optim.sched.min_lr_ratio", s.min_lr_ratio, maybe(share()), "min_lr as a share of optim.lr.");
}

void declare(Table& t, Config::Amp& c) {
  t.fixed("amp.fp32_grad_accum", true, boolean(), "Gradients are accumulated and reduced in fp32.");
  t.key("amp.loss_scale", c.loss_scale, maybe(positive(), "dynamic"), "For fp16 only, like the next four.");
  t.key("amp.initial_scale", c.initial_scale, positive(), "Where a dynamic scale starts.");
  t.key("amp.loss_scale_window", c.loss_scale_window, integer(1),
        "Clean steps after which the scale doubles.");
  t.key("amp.hysteresis", c.hysteresis, integer(1), "Overflows that it takes to start halving the scale.");
  t.key("amp.min_loss_scale", c.min_loss_scale, positive(), "The scale is not halved below this.");
  t.fixed("amp.on_overflow", "skip", "A batch with a non-finite loss or gradient is dropped.");
  t.key("amp.max_consecutive_skips", c.max_consecutive_skips, integer(1),
        "In any precision: this many skips in a row, with no lower scale to try, end the run as diverged.");
}

void declare(Table& t, Config::Parallel& c) {
  t.fixed("parallel.tensor", int64_t{1}, integer(1), "All ranks are data-parallel.").may_change();
  t.fixed("parallel.pipeline", int64_t{1}, integer(1), "All ranks are data-parallel.").may_change();
  t.fixed("parallel.zero_stage", int64_t{0}, integer(0), "Every rank holds the whole state.").may_change();
  t.fixed("parallel.offload", "none", "The state stays on the device.").may_change();
  t.key("parallel.async_grad_allreduce", c.async_grad_allreduce, boolean(),
        "Reduces gradients while the last backward pass still runs.")
      .may_change();
  t.key("parallel.grad_allreduce_chunk_size_mb", c.grad_allreduce_chunk_size_mb, non_negative(),
        "MiB per reduction; 0 is one per tensor.")
      .may_change();
  t.fixed("parallel.mode", "allreduce", "Gradients are summed over ranks at every step.");
}

void declare(Table& t, Config::Checkpoint& c) {
  t.key("checkpoint.every_n_steps", c.every_n_steps, maybe(integer(1)), "Steps between checkpoints.")
      .may_change();
  t.key("checkpoint.every_minutes", c.every_minutes, non_negative(), "Time between checkpoints; 0 is off.")
      .may_change();
  t.key("checkpoint.keep_last", c.keep_last, integer(1), "Older checkpoints are deleted.").may_change();
  t.key("checkpoint.at_end", c.at_end, boolean(), "false leaves out the final checkpoint, for benchmarks.")
      .may_change();
  t.fixed("checkpoint.from", "null", "To start from a checkpoint's weights, use model.from.");
  t.keys.back().write = [] { return Node{}; };
  t.key("checkpoint.allow_changes", c.allow_changes, text_list("a list of keys or sections"),
        "What may differ from the saved run.")
      .may_change();
}

void declare(Table& t, Config::Expect& c) {
  t.key("expect.first_loss", c.first_loss, maybe(interval()), "The loss of step 1.").may_change();
  t.key("expect.val_loss", c.val_loss, maybe(interval()), "The final loss of every validation set.")
      .may_change();
  t.key("expect.max_skips", c.max_skips, maybe(integer(0)), "Skipped batches in the whole run.").may_change();
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  Table table;
  declare(table, config.run);
  declare(table, config.trainer);
  declare(table, config.model);
  declare(table, config.data);
  declare(table, config.optim);
  declare(table, config.amp);
  declare(table, config.parallel);
  declare(table, config.checkpoint);
  declare(table, config.expect);
  return std::move(table.keys);
}

}  // namespace trainer
