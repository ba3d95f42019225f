#include "trainer/tasks/sample.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/huggingface/hugging_face.h"
#include "trainer/metrics/console.h"
#include "trainer/tasks/decoder.h"

namespace trainer {
namespace {

void check_prompt(const Ids& prompt, const ModelSpec& spec) {
  if (prompt.empty()) throw InputError("the prompt has no tokens; give some text");
  if (const int32_t largest = std::ranges::max(prompt); largest >= spec.vocab_size) {
    throw InputError(
        fmt::format("the prompt's token {} is outside the model's {} ids; is this its tokenizer?", largest,
                    with_commas(spec.vocab_size)));
  }
  if (std::ssize(prompt) > spec.max_position_embeddings) {
    throw InputError(fmt::format("the prompt has {} tokens, and the model only {} positions; shorten it",
                                 with_commas(std::ssize(prompt)), with_commas(spec.max_position_embeddings)));
  }
}

// Returns the offset of the stop text, or of a start of it that ends `text`, or else the size of `text`.
size_t before_stop_text(std::string_view text, std::string_view stop) {
  for (size_t at = 0; at < text.size() && !stop.empty(); ++at) {
    if (stop.starts_with(text.substr(at, stop.size()))) return at;
  }
  return text.size();
}

void write_logits(const std::filesystem::path& file, const std::vector<float>& logits, int64_t vocab_size) {
  const std::filesystem::path partial = file.string() + ".partial";
  SafetensorsWriter writer(partial, {{"logits", {std::ssize(logits) / vocab_size, vocab_size}}}, DType::kF32);
  writer.append(logits);
  writer.commit();
  rename_durably(partial, file);
}

}  // namespace

void sample_text(Device& device, const StoredModel& model, const Tokenizer& tokenizer,
                 const SampleRequest& request, const std::function<void(std::string_view)>& show) {
  const ModelSpec& spec = model.spec;
  check_prompt(request.prompt, spec);
  const bool keeps_logits = !request.logits_file.empty();
  const int64_t capacity =
      std::min(spec.max_position_embeddings, std::ssize(request.prompt) + request.max_tokens - 1);
  Decoder decoder(device, spec, model.weights,
                  {request.precision.value_or(device.info().preferred_precision), capacity, keeps_logits});
  StreamDecoder text(tokenizer, /*with_special=*/true, request.continues);

  Ids tokens = request.prompt;
  std::vector<float> kept;
  std::string unshown;  // This may turn out to be the start of the stop text.
  for (int64_t draw = 0; draw < request.max_tokens; ++draw) {
    const int64_t unseen = draw == 0 ? std::ssize(tokens) : 1;
    int64_t fed = unseen;
    if (decoder.size() == capacity) {
      decoder.clear();
      fed = ceil_div(capacity, 2);
    }
    const std::vector<float> logits = decoder.feed(std::span(tokens).last(fed));
    if (keeps_logits) kept.insert(kept.end(), logits.end() - unseen * spec.vocab_size, logits.end());
    const int32_t next = sample_token(std::span(logits).last(spec.vocab_size), request.sampling, draw);
    if (std::ranges::count(request.stop_tokens, next) > 0) {
      if (unshown + tokenizer.decode({&next, 1}) == request.stop_text) unshown.clear();
      break;
    }
    tokens.push_back(next);
    unshown += text.push(next);
    const size_t safe = before_stop_text(unshown, request.stop_text);
    show(std::string_view(unshown).substr(0, safe));
    unshown.erase(0, safe);
    if (!unshown.empty() && unshown.starts_with(request.stop_text)) {
      unshown.clear();
      break;
    }
  }
  show(unshown + text.finish());
  if (keeps_logits) write_logits(request.logits_file, kept, spec.vocab_size);
}

void print_sample(const Config& config, Device& device) {
  try {
    const StoredModel model = open_model(config.run.dir);
    if (!model.tokenizer) throw InputError("the run has no tokenizer; set data.tokenizer");
    const Tokenizer tokenizer = Tokenizer::open(*model.tokenizer, model.companions, config.run.dir);
    std::string text = *config.model.sample_prompt;
    const SampleRequest request{.prompt = tokenizer.encode(text),
                                .stop_tokens = tokenizer.stop_tokens(),
                                .max_tokens = config.model.sample_tokens,
                                .sampling = {.seed = static_cast<uint64_t>(config.run.seed)}};
    sample_text(device, model, tokenizer, request, [&](std::string_view piece) { text += piece; });
    say(fmt::format("a sample at step {}:\n{}", model.step.value_or(0), text));
  } catch (const std::exception& error) {
    warn(fmt::format("no sample for model.sample_prompt: {}", error.what()));
  }
}

}  // namespace trainer
