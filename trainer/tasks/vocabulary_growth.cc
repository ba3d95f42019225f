#include "trainer/tasks/vocabulary_growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/tokenizer.h"
#include "trainer/tokenizer/tokenizer_files.h"

namespace trainer {
namespace {

std::vector<int64_t> added_ids(const Config& config, const Tokenizer& tokenizer) {
  std::vector<int64_t> ids;
  for (const std::string& token : config.model.add_tokens) {
    if (const std::optional<int32_t> id = tokenizer.added_token(token)) ids.push_back(*id);
  }
  std::ranges::sort(ids);
  return ids;
}

class GrownWeights {
 public:
  GrownWeights(const StoredModel& model, VocabularyGrowth growth)
      : stored_(model.weights), stored_rows_(model.spec.vocab_size), growth_(std::move(growth)) {}

  void operator()(const Parameter& parameter, int64_t first, std::span<float> values) {
    if (parameter.name != "token_embedding.weight" && parameter.name != "head.weight")
      return stored_(parameter, first, values);
    Parameter stored = parameter;
    stored.shape[0] = stored_rows_;
    const int64_t width = parameter.inputs();
    const int64_t end = first + std::ssize(values);
    if (first < stored_rows_ * width)
      stored_(stored, first, values.first(std::min(end, stored_rows_ * width) - first));
    for (int64_t row = std::max(first / width, growth_.learnt_ids); row * width < end; ++row) {
      if (row < stored_rows_ && !std::ranges::binary_search(growth_.taken_rows, row)) continue;
      const std::vector<float>& mean = mean_row(stored);
      for (int64_t at = std::max(first, row * width); at < std::min(end, (row + 1) * width); ++at)
        values[at - first] = mean[at - row * width];
    }
  }

 private:
  // Any rank that needs the mean sums the whole tensor in the same order, so no layout changes it.
  const std::vector<float>& mean_row(const Parameter& stored) {
    std::vector<float>& mean = means_[stored.name];
    if (!mean.empty()) return mean;
    mean.resize(stored.inputs());
    std::vector<double> sums(mean.size());
    std::vector<float> row(mean.size());
    for (int64_t id = 0; id < growth_.learnt_ids; ++id) {
      stored_(stored, id * stored.inputs(), row);
      for (size_t i = 0; i < row.size(); ++i) sums[i] += row[i];
    }
    for (size_t i = 0; i < mean.size(); ++i)
      mean[i] = static_cast<float>(sums[i] / static_cast<double>(growth_.learnt_ids));
    return mean;
  }

  TensorSource stored_;
  int64_t stored_rows_;
  VocabularyGrowth growth_;
  std::map<std::string, std::vector<float>> means_;
};

}  // namespace

bool may_grow_vocabulary(const Config& config, const std::optional<StoredModel>& origin) {
  return !config.model.add_tokens.empty() ||
         (origin && config.model.given<int64_t>("vocab_size") > origin->spec.vocab_size);
}

int64_t add_configured_tokens(const Config& config, std::string& tokenizer_name, Companions& files,
                              const std::filesystem::path& folder) {
  try {
    return add_special_tokens(config.model.add_tokens, tokenizer_name, files, folder);
  } catch (const InputError& error) {
    config.refuse("model.add_tokens", fmt::format("cannot be added: {}", error.what()));
  }
}

int64_t grown_vocab_size(const Config& config, const Tokenizer& tokenizer, int64_t stored_size) {
  if (config.model.given<int64_t>("vocab_size") == tokenizer.size())
    return std::max(stored_size, tokenizer.size());
  const std::vector<int64_t> ids = added_ids(config, tokenizer);
  return std::max(stored_size, ids.empty() ? 0 : ids.back() + 1);
}

VocabularyGrowth plan_growth(const Config& config, const Tokenizer& tokenizer, int64_t former_size,
                             const StoredModel& origin) {
  // The model's own tokenizer tells which ids it has learnt, and may have the added tokens already.
  if (config.data.tokenizer && origin.tokenizer) {
    try {
      former_size = Tokenizer::open(*origin.tokenizer, origin.companions, "").size();
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the comparison of the two warns of this.
    }
  }
  VocabularyGrowth growth{.vocab_size = grown_vocab_size(config, tokenizer, origin.spec.vocab_size),
                          .learnt_ids = std::min(former_size, origin.spec.vocab_size),
                          .taken_rows = added_ids(config, tokenizer)};
  std::erase_if(growth.taken_rows, [&](int64_t id) { return id < growth.learnt_ids; });
  return growth;
}

void check_added_tokens(const Config& config, const Tokenizer* tokenizer, int64_t vocab_size) {
  if (config.model.add_tokens.empty()) return;
  if (tokenizer == nullptr)
    config.refuse("model.add_tokens", "needs a tokenizer to add to; set data.tokenizer");
  if (const int64_t needed = grown_vocab_size(config, *tokenizer, vocab_size); needed > vocab_size) {
    config.refuse(
        "model.vocab_size",
        fmt::format("is {}, but model.add_tokens needs {}; raise it, or leave it out", vocab_size, needed));
  }
}

std::string describe_added_tokens(const Config& config, const Tokenizer& tokenizer) {
  constexpr size_t kShown = 8;
  const std::vector<std::string>& tokens = config.model.add_tokens;
  std::string line = "added tokens:";
  for (size_t i = 0; i < std::min(tokens.size(), kShown); ++i) {
    line += fmt::format("{} {} is {}", i > 0 ? "," : "", excerpt(tokens[i]),
                        tokenizer.added_token(tokens[i]).value_or(-1));
  }
  if (tokens.size() > kShown)
    line += fmt::format(", and {} more", with_commas(std::ssize(tokens) - int64_t{kShown}));
  return line;
}

TensorSource grown_weights(const StoredModel& model, const std::optional<VocabularyGrowth>& growth) {
  if (!growth) return model.weights;
  return GrownWeights(model, *growth);
}

}  // namespace trainer
