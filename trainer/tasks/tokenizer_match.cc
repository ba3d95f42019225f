#include "trainer/tasks/tokenizer_match.h"

#include <fmt/format.h>

#include "core/json/escape.h"
#include "core/json/json.h"
#include "core/text.h"
#include "trainer/chat/template_files.h"
#include "trainer/config/changes.h"
#include "trainer/tasks/vocabulary_growth.h"
#include "trainer/tokenizer/companion_settings.h"
#include "trainer/tokenizer/pipeline.h"
#include "trainer/tokenizer/tokenizer_files.h"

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

// Compares with the model as it is once it has the `added` tokens and `vocab_size` rows.
std::optional<TokenizerMismatch> compare_with_grown(const Tokenizer& tokenizer, const StoredModel& model,
                                                    const std::string& source,
                                                    std::span<const std::string> added, int64_t vocab_size) {
  const std::string doubt = fmt::format("may not be the tokenizer that {} was trained with: ", source);
  if (model.tokenizer) {
    try {
      std::string name = *model.tokenizer;
      Companions files = model.companions;
      if (!added.empty()) add_special_tokens(added, name, files, source);
      const Tokenizer own = Tokenizer::open(name, files, source);
      if (auto mismatch = own.digest() == tokenizer.digest() ? std::nullopt : compare(tokenizer, own)) {
        mismatch->reason.insert(0, fmt::format("is not the tokenizer that {} was trained with: ", source));
        return mismatch;
      }
    } catch (const InputError& error) {
      return TokenizerMismatch{fmt::format("{}the two cannot be compared ({})", doubt, error.what())};
    }
  }
  const int64_t spare = vocab_size - tokenizer.size();
  if (spare >= 0 && (model.tokenizer || spare <= kMostPadding)) return std::nullopt;
  return TokenizerMismatch{fmt::format("{}it has {} ids, and the model {}", doubt,
                                       with_commas(tokenizer.size()), with_commas(vocab_size))};
}

}  // namespace

std::optional<TokenizerMismatch> compare_tokenizer(const Tokenizer& tokenizer, const StoredModel& model,
                                                   const std::string& source) {
  return compare_with_grown(tokenizer, model, source, {}, model.spec.vocab_size);
}

std::optional<TokenizerMismatch> check_tokenizer(const Config& config,
                                                 const std::optional<std::string>& named,
                                                 const Tokenizer& tokenizer, const StoredModel& model,
                                                 const std::string& source) {
  std::optional<TokenizerMismatch> mismatch =
      compare_with_grown(tokenizer, model, source, config.model.add_tokens,
                         grown_vocab_size(config, tokenizer, model.spec.vocab_size));
  if (!mismatch) return std::nullopt;
  const std::string problem =
      fmt::format("{} {}", named.value_or("the tokenizer that lies with the model"), mismatch->reason);
  if (named && mismatch->other_ids && !change_is_allowed(config, "data.tokenizer")) {
    config.refuse("data.tokenizer",
                  problem + ". Use the model's own, or name data.tokenizer in checkpoint.allow_changes");
  }
  mismatch->reason = (named ? "data.tokenizer " : "") + problem;
  return mismatch;
}

void name_end_token(const Tokenizer& tokenizer, Companions& files) {
  const std::optional<int32_t> end = tokenizer.end_token();
  if (!end) return;
  const CompanionSettings named(files, "");
  if (named.end_token || !TemplateFiles(files, "").mentions("eos_token")) return;
  std::string& text = files.try_emplace("tokenizer_config.json", plain_tokenizer_config()).first->second;
  UnorderedJson settings = parse_json(text);
  if (!settings.is_object()) return;
  settings["eos_token"] = tokenizer.pipeline().texts[*end];
  text = settings.dump(2) + "\n";
}

void forget_token_ids(Companions& files) {
  const auto file = files.find("generation_config.json");
  if (file == files.end()) return;
  UnorderedJson settings = parse_json(file->second);
  if (!settings.is_object()) return;
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) settings.erase(key);
  file->second = settings.dump(2) + "\n";
}

}  // namespace trainer
