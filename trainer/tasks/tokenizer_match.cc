#include "trainer/tasks/tokenizer_match.h"

#include <fmt/format.h>

#include "core/json/escape.h"
#include "core/text.h"
#include "trainer/config/changes.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {
namespace {

// Models round their vocabularies up, so that matmuls have convenient sizes.
constexpr int64_t kMostPadding = 1024;

// Two tokenizers with one vocabulary and other merges or rules are all but sure to cut this differently.
std::string probe_text(const Tokenizer& tokenizer) {
  std::string text = "It's 12345 o'clock,\n\n  cafe\u0301!";
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (!tokenizer.is_special(id)) text += "\n" + tokenizer.decode({&id, 1});
  }
  return text;
}

std::optional<TokenizerMismatch> compare(const Tokenizer& used, const Tokenizer& own) {
  std::optional<TokenizerMismatch> renamed;
  for (int32_t id = 0; id < own.size(); ++id) {
    const std::string& was = own.pipeline().texts[id];
    const bool present = id < used.size();
    if (present && used.pipeline().texts[id] == was) continue;
    TokenizerMismatch mismatch{
        fmt::format("it has {} ids and the model's has {}; id {} is {} to the model, but {} to it",
                    with_commas(used.size()), with_commas(own.size()), id, json_string(was),
                    present ? json_string(used.pipeline().texts[id]) : "unknown"),
        // Chat models give new names to special tokens that their base models only reserve.
        !own.is_special(id) && !own.added_token(was) && !was.empty()};
    if (mismatch.other_ids) return mismatch;
    if (!renamed) renamed = mismatch;
  }
  if (renamed) return renamed;
  if (const int64_t more = used.size() - own.size(); more > 0)
    return TokenizerMismatch{fmt::format("it has {} more ids than the model's", with_commas(more))};
  if (used.end_token() != own.end_token()) return TokenizerMismatch{"it ends a document with another token"};
  if (const std::string text = probe_text(own); used.encode(text) != own.encode(text))
    return TokenizerMismatch{"it has the same tokens, but cuts text into them in another way"};
  return std::nullopt;
}

}  // namespace

std::optional<TokenizerMismatch> compare_tokenizer(const Tokenizer& tokenizer, const StoredModel& model,
                                                   const std::string& source) {
  const std::string doubt = fmt::format("may not be the tokenizer that {} was trained with: ", source);
  if (model.tokenizer) {
    try {
      const Tokenizer own = Tokenizer::open(*model.tokenizer, model.companions, source);
      if (auto mismatch = own.digest() == tokenizer.digest() ? std::nullopt : compare(tokenizer, own)) {
        mismatch->reason.insert(0, fmt::format("is not the tokenizer that {} was trained with: ", source));
        return mismatch;
      }
    } catch (const InputError& error) {
      return TokenizerMismatch{fmt::format("{}the two cannot be compared ({})", doubt, error.what())};
    }
  }
  const int64_t spare = model.spec.vocab_size - tokenizer.size();
  if (spare >= 0 && (model.tokenizer || spare <= kMostPadding)) return std::nullopt;
  return TokenizerMismatch{fmt::format("{}it has {} ids, and the model {}", doubt,
                                       with_commas(tokenizer.size()), with_commas(model.spec.vocab_size))};
}

std::optional<std::string> check_tokenizer(const Config& config, const std::optional<std::string>& named,
                                           const Tokenizer& tokenizer, const StoredModel& model,
                                           const std::string& source) {
  const std::optional<TokenizerMismatch> mismatch = compare_tokenizer(tokenizer, model, source);
  if (!mismatch) return std::nullopt;
  if (!named) return "the tokenizer that lies with the model " + mismatch->reason;
  const std::string problem = fmt::format("{} {}", *named, mismatch->reason);
  if (mismatch->other_ids && !change_is_allowed(config, "data.tokenizer")) {
    config.refuse("data.tokenizer",
                  problem + ". Use the model's own, or name data.tokenizer in checkpoint.allow_changes");
  }
  return "data.tokenizer " + problem;
}

}  // namespace trainer
