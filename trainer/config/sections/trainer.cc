#include "trainer/config/sections/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "core/arithmetic.h"
#include "trainer/config/config.h"
#include "trainer/config/keys.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

namespace {

ValueType<Devices> devices() {
  constexpr int64_t kMaxDevices = 1024;
  return {
      "a count, or a list of different GPU indices",
      [](const Node& node) -> std::optional<Devices> {
        const auto values = read_list(node, integer(node.is_list() ? 0 : 1, kMaxDevices));
        if (!values || values->empty() || std::set(values->begin(), values->end()).size() != values->size()) {
          return std::nullopt;
        }
        if (!node.is_list()) return Devices{static_cast<int>(values->front())};
        return Devices{static_cast<int>(values->size()), {values->begin(), values->end()}};
      },
      [](const Devices& value) {
        return value.indices.empty() ? write_scalar(value.count)
                                     : write_list(value.indices, write_scalar<int>);
      },
      {.types = {"integer"}, .minimum = Bound{0}, .may_be_list = true}};
}

// Reading sets `fp8`, which must outlive the type.
ValueType<std::optional<DType>> precision_or_fp8(bool& fp8) {
  ValueType<DType> plain = precision();
  plain.description = "fp8, " + plain.description;
  const ValueType<std::optional<DType>> others = maybe(plain, "auto");
  ValueForm form = others.form;
  form.words.emplace_back("fp8");
  return {others.description,
          [others, &fp8](const Node& node) {
            fp8 = lowercase(node.text) == "fp8" || lowercase(node.text) == "float8";
            return others.read(fp8 ? Node::scalar("bf16") : node);
          },
          [others, &fp8](const std::optional<DType>& value) {
            return fp8 ? Node::scalar("fp8") : others.write(value);
          },
          form};
}

// Removes a number, and the spaces round it, from the front of `text`.
std::optional<double> take_number(std::string_view& text) {
  const auto trim = [&] { text.remove_prefix(std::min(text.find_first_not_of(' '), text.size())); };
  trim();
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, std::chars_format::fixed);
  if (error != std::errc{} || !std::isfinite(value) || value < 0) return std::nullopt;
  text.remove_prefix(end - text.begin());
  trim();
  return value;
}

// "3h50m" or "HH:MM:SS", with days in front as Lightning ("DD:") or Slurm ("D-") writes them. A lone number
// and "MM:SS" mean different things to the two, and are refused.
std::optional<double> seconds_in(std::string_view text) {
  constexpr std::string_view kUnits = "dhms";
  constexpr std::array<double, 4> kSeconds = {86400, 3600, 60, 1};
  const auto separators = std::ranges::count_if(text, [](char c) { return c == ':' || c == '-'; });
  if (separators == 1 || separators > 3) return std::nullopt;
  double seconds = 0;
  for (size_t unit = separators == 2 ? 1 : 0; !text.empty() || (separators > 0 && unit < kUnits.size());
       ++unit) {
    const std::optional<double> count = take_number(text);
    const char next = text.empty() ? '\0' : text.front();
    if (separators == 0) unit = kUnits.find(next, unit);
    if (!count || unit >= kUnits.size()) return std::nullopt;
    if (separators > 0 && next != (unit == 3 ? '\0' : ':') && (unit > 0 || next != '-')) return std::nullopt;
    text.remove_prefix(text.empty() ? 0 : 1);
    seconds += *count * kSeconds[unit];
  }
  return seconds;
}

ValueType<Duration> duration() {
  return {"a time such as 3h50m, 90s or 03:50:00",
          [](const Node& node) -> std::optional<Duration> {
            const double seconds = seconds_in(lowercase(node.text)).value_or(0);
            return seconds > 0 ? std::optional(Duration{seconds, node.text}) : std::nullopt;
          },
          [](const Duration& value) { return Node::scalar(value.text); }};
}

// As in Lightning, 1 is one batch and 1.0 is all of them.
ValueType<BatchLimit> batch_limit() {
  return {"a count from 1 up, or a share above 0 and up to 1.0",
          [](const Node& node) -> std::optional<BatchLimit> {
            const double part = share().read(node).value_or(0);
            const bool has_point = node.text.find('.') != std::string::npos;
            if (part > 0 && (part < 1 || has_point)) return BatchLimit{.share = part};
            const std::optional<int64_t> count = integer(1).read(node);
            return count ? std::optional(BatchLimit{count}) : std::nullopt;
          },
          [](const BatchLimit& value) {
            if (value.count) return write_scalar(*value.count);
            return value.share == 1 ? Node::scalar("1.0") : write_scalar(value.share);
          }};
}

// As in Lightning, 1.0 is all batches. It is the only share that validation takes.
ValueType<std::optional<int64_t>> validation_limit() {
  ValueType<std::optional<int64_t>> type = size();
  type.read = [count = type.read](const Node& node) -> std::optional<std::optional<int64_t>> {
    const std::optional<std::optional<int64_t>> limit = count(node);
    if (limit && *limit == 1 && node.text.find('.') != std::string::npos)
      return std::make_optional(std::optional<int64_t>());
    return limit;
  };
  return type;
}

ValueType<double> epoch_count() {
  ValueType<double> type = positive();
  type.description += ", such as 3 or 0.5";
  return type;
}

}  // namespace

std::optional<int64_t> steps_of_max_tokens(const Config& config) {
  if (!config.trainer.max_tokens || config.data.seq_length == 0) return std::nullopt;
  return ceil_div(*config.trainer.max_tokens, config.trainer.global_batch_size * config.data.seq_length);
}

std::optional<int64_t> step_limit(const Config& config) {
  const std::optional<int64_t> by_tokens = steps_of_max_tokens(config);
  if (!by_tokens) return config.trainer.max_steps;
  return std::min(*by_tokens, config.trainer.max_steps.value_or(*by_tokens));
}

void declare(KeyTable& t, TrainerSection& c) {
  t.key("trainer.device", c.device, one_of({"auto", "cuda", "cpu"}),
        "Where to train: auto takes the GPU if there is one, and cuda never falls back to the CPU.")
      .may_change();
  t.key("trainer.devices", c.devices, maybe(devices(), "auto"),
        "Processes to start on this host; auto is one per GPU, or one on a CPU.")
      .may_change();
  t.key("trainer.threads", c.threads, maybe(integer(1, 1024), "auto"),
        "Threads per CPU rank; auto shares out the processors that the job may use.")
      .may_change();
  t.key("trainer.precision", c.precision, precision_or_fp8(c.fp8),
        "The number format of weights and activations, where fp8 is bf16 with the layers' matmuls in FP8; "
        "auto is bf16 on a GPU that has it, else fp16, and fp32 on a CPU.");
  t.key("trainer.max_steps", c.max_steps, maybe(integer(1)),
        "Updates to apply. A run needs this, max_tokens or max_epochs, and ends at the earliest of them.")
      .may_change(Change::kLaterEnd);
  t.key("trainer.max_tokens", c.max_tokens, maybe(integer(1, int64_t{1} << 52)),
        "Tokens to train on, padding included: stands for max_tokens / (global_batch_size * seq_length) "
        "updates, rounded up.")
      .may_change(Change::kLaterEnd);
  t.key("trainer.max_epochs", c.max_epochs, maybe(epoch_count()),
        "Passes over the training data; a fraction is rounded to the nearest sample.")
      .may_change(Change::kLaterEnd);
  t.key("trainer.limit_train_batches", c.limit_train_batches, maybe(batch_limit()),
        "Ends each epoch after so many of its batches; 1 is one of them, and 1.0 is all.");
  t.key("trainer.max_time", c.max_time, maybe(duration()),
        "The longest that this attempt may run. The run saves in time to exit with status 75, but first "
        "finishes a validation that is overdue and takes one step.")
      .may_change();
  t.key("trainer.global_batch_size", c.global_batch_size, integer(1, kLargestSize),
        "Samples per update, over all ranks.")
      .required();
  t.key("trainer.micro_batch_size", c.micro_batch_size, size_or_auto(),
        "Samples per pass on one rank; auto is the largest that is useful and fits total memory. On a CPU it "
        "goes down to 512 tokens while activations exceed 320 MiB.")
      .may_change();
  t.key("trainer.head_chunk_tokens", c.head_chunk_tokens, size_or_auto(),
        "Tokens whose logits are held in memory at once; fewer save memory. auto is 8,192 on a GPU, and 256 "
        "to 1,024 on a CPU.")
      .may_change();
  t.key("trainer.gradient_clip_val", c.gradient_clip_val, non_negative(),
        "Clips the gradient's norm to this, by multiplying by min(1, this / (norm + 1e-6)); 0 is off.");
  t.key("trainer.log_every_n_steps", c.log_every_n_steps, integer(1),
        "Steps between lines on the console; metrics.jsonl has every step.")
      .may_change();
  t.key("trainer.val_check_interval", c.val_check_interval, maybe(integer(1)),
        "Steps between validations, besides the one at the end.")
      .may_change();
  t.key("trainer.limit_val_batches", c.limit_val_batches, validation_limit(),
        "Global batches to evaluate from each validation set, spread evenly over it; 1.0 is all; by default "
        "all.")
      .may_change();
  t.key("trainer.deterministic", c.deterministic, boolean(),
        "Makes a run repeat bit for bit; false allows a faster attention backward pass on a GPU.");
  t.key("trainer.cuda_graphs", c.cuda_graphs, boolean(),
        "Replays each pass as one CUDA graph; it changes no bit.")
      .may_change();
  t.key("trainer.bias_grad_epilogue", c.bias_grad_epilogue, boolean(),
        "Has cuBLASLt sum bias gradients inside a matmul. It saves a pass, but its kernels may be slower.")
      .may_change();
  t.key("trainer.gelu_epilogue", c.gelu_epilogue, boolean(),
        "Has cuBLASLt apply GELU and its gradient inside the matmuls. It saves two passes, but its kernels "
        "may be slower, and selective recomputation then rounds differently.")
      .may_change();
  t.key(
       "trainer.tune_matmuls", c.tune_matmuls, boolean(),
       "Times cuBLASLt's algorithms for each size of matmul once, and keeps the fastest in the run's folder.")
      .may_change();
  t.key("trainer.cudnn_documents", c.cudnn_documents, boolean(),
        "Has cuDNN take attention's forward pass for packed records and documents of 256 tokens or more.")
      .may_change();
  t.key("trainer.split_key_gradient", c.split_key_gradient, boolean(),
        "Splits the hand-written attention's key and value gradients by query head, where a GPU would be "
        "underfilled.")
      .may_change();
  t.key("trainer.keep_fp8_weights", c.keep_fp8_weights, boolean(),
        "In FP8, rounds the weights once a step instead of at each use, for two more bytes a weight; it "
        "changes no bit.")
      .may_change();
}

void settle(TrainerSection& c, const Config& config) {
  if (config.trains && !c.max_steps && !c.max_epochs && !c.max_tokens) {
    config.refuse("trainer.max_steps", "or trainer.max_epochs is required, or else trainer.max_tokens");
  }
  if (config.trains && c.max_tokens && config.data.seq_length == 0) {
    config.refuse("trainer.max_tokens",
                  "needs data.seq_length; for speech, set max_steps or max_epochs instead");
  }
  if (c.micro_batch_size > c.global_batch_size) {
    config.refuse("trainer.micro_batch_size",
                  fmt::format("is {}, more than trainer.global_batch_size, {}",
                              c.micro_batch_size.value_or(0), c.global_batch_size));
  }
  if (c.device == "cpu" && c.devices && !c.devices->indices.empty()) {
    config.refuse("trainer.devices", "lists GPUs, but trainer.device is cpu; give a count of processes");
  }
}

}  // namespace trainer
