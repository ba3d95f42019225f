#include "trainer/plan/remedies.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "trainer/huggingface/peft.h"

namespace trainer {
namespace {

class RemedySearch {
 public:
  RemedySearch(const Config& config, Task& task, const Hardware& hardware, const SearchOptions& options)
      : config_(config), task_(task), hardware_(hardware), options_(options) {}

  bool has_mesh(int ranks) const { return !LayoutSpace(config_, task_, options_).meshes(ranks).empty(); }

  // `direction` is 1 or -1.
  std::optional<int> nearest_ranks(int direction) const {
    constexpr int kMostSearches = 4;
    constexpr int kFarthest = 4096;
    // A replica needs a sample, a stage a block, and a tensor- or context-parallel rank a head.
    const ModelSpec& model = task_.model;
    const double most = static_cast<double>(config_.trainer.global_batch_size) *
                        static_cast<double>((model.num_layers + 2) * model.num_attention_heads);
    int ranks = static_cast<int>(std::min<double>(hardware_.ranks, most + 1)) + direction;
    for (int searches = 0, steps = 0;
         ranks > 0 && ranks <= most && searches < kMostSearches && steps < kFarthest;
         ranks += direction, ++steps) {
      if (!has_mesh(ranks)) continue;
      if (fits(config_, ranks)) return ranks;
      ++searches;
    }
    return std::nullopt;
  }

  // It tries the powers of two and, from three hosts of eight on, the counts halfway between them.
  std::optional<int> more_ranks() const {
    constexpr int kMostRanks = 16384;
    for (auto power = static_cast<int>(std::bit_floor<unsigned>(hardware_.ranks)); power <= kMostRanks;
         power *= 2) {
      for (const int ranks : {power, power >= 16 ? power / 2 * 3 : 0}) {
        if (ranks > hardware_.ranks && fits(config_, ranks)) return ranks;
      }
    }
    return std::nullopt;
  }

  Remedies::Lora lora() {
    if (task_.model.is_speech() || task_.model.lora.nf4) return Remedies::Lora::kNo;
    const LoraSpec original = task_.model.lora;
    LoraSpec tried = original.is_on() ? original : adapters_on_all_linear();
    if (!tried.is_on()) return Remedies::Lora::kNo;
    task_.model.lora = tried;
    Remedies::Lora found = Remedies::Lora::kPlain;
    if (original.is_on() || !fits(config_, hardware_.ranks)) {
      task_.model.lora.nf4 = true;
      found = fits(config_, hardware_.ranks) ? Remedies::Lora::kQuantized : Remedies::Lora::kNo;
    }
    task_.model.lora = original;
    return found;
  }

  std::optional<int64_t> seq_length() {
    constexpr int64_t kShortest = 128;
    if (!task_.fixed_length) return std::nullopt;
    const int64_t original = task_.sample_length;
    Config shorter = config_;
    std::optional<int64_t> found;
    while (!found && shorter.data.seq_length / 2 >= kShortest) {
      shorter.data.seq_length /= 2;
      task_.sample_length = original * shorter.data.seq_length / config_.data.seq_length;
      if (fits(shorter, hardware_.ranks)) found = shorter.data.seq_length;
    }
    task_.sample_length = original;
    return found;
  }

  bool drops_fp8_weights() const {
    if (!config_.trainer.fp8 || !config_.trainer.keep_fp8_weights) return false;
    Config frugal = config_;
    frugal.trainer.keep_fp8_weights = false;
    return fits(frugal, hardware_.ranks);
  }

 private:
  bool fits(const Config& config, int ranks) const {
    Hardware other = hardware_;
    other.ranks = ranks;
    return !search_layouts(config, task_, other, options_).empty();
  }

  // A model that has no form in transformers has no names for adapters, and so gets none.
  LoraSpec adapters_on_all_linear() const {
    LoraSpec adapters{.rank = kRemedyLoraRank, .alpha = kRemedyLoraRank};
    try {
      for (const NamedModule& module : named_modules(task_.model)) {
        if (module.kind == NamedModule::Kind::kLayerLinear) adapters.targets.push_back(module.parts);
      }
    } catch (const InputError&) {
      return {};
    }
    return adapters;
  }

  const Config& config_;
  Task& task_;
  const Hardware& hardware_;
  SearchOptions options_;
};

}  // namespace

Remedies find_remedies(const Config& config, Task& task, const Hardware& hardware, SearchOptions options) {
  options.count = 1;
  RemedySearch search(config, task, hardware, options);
  Remedies remedies;
  if (search.has_mesh(hardware.ranks)) {
    // A model of many thousand layers takes too long to lay out again and again.
    constexpr int64_t kMostLayersToTry = 1024;
    if (task.model.num_layers > kMostLayersToTry) return remedies;
    return {.more_ranks = search.more_ranks(),
            .lora = search.lora(),
            .seq_length = search.seq_length(),
            .drops_fp8_weights = search.drops_fp8_weights()};
  }
  for (const int direction : {-1, 1}) {
    if (const std::optional<int> ranks = search.nearest_ranks(direction))
      remedies.nearest_ranks.push_back(*ranks);
  }
  if (remedies.nearest_ranks.empty()) remedies.more_ranks = search.more_ranks();
  return remedies;
}

}  // namespace trainer
