#include "trainer/config/suggest.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/text.h"

namespace trainer {
namespace {

// These keys of NeMo have another name here, or no equivalent.
constexpr auto kEquivalents = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"accumulate_grad_batches",
     "accumulation follows from trainer.global_batch_size and trainer.micro_batch_size"},
    {"megatron_amp_O2", "trainer.precision: bf16 or fp16 always keeps fp32 master weights"},
    {"contiguous_grad_bucket",
     "gradients always lie in one buffer, which parallel.grad_allreduce_chunk_size_mb cuts"},
    {"opt_args", "use optim.args"},
    {"optimizer", "use optim.name"},
    {"tensor_model_parallel_size", "use parallel.tensor"},
    {"pipeline_model_parallel_size", "use parallel.pipeline"},
    {"virtual_pipeline_model_parallel_size", "use parallel.virtual_stages"},
    {"sequence_parallel", "use parallel.sequence"},
    {"activations_checkpoint_granularity", "use model.recompute"},
    {"encoder_seq_length", "use data.seq_length"},
    {"num_nodes", "use --nnodes"},
});

std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }
std::string section_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

}  // namespace

bool covers(const std::string& name, const std::string& key) {
  return key == name || key.starts_with(name + ".");
}

bool is_key_or_section(const std::string& name, const std::vector<Key>& keys) {
  return std::ranges::any_of(keys, [&](const Key& key) { return covers(name, key.name); });
}

std::string suggest_key(const std::string& name, const Node& value, const std::vector<Key>& keys) {
  for (const auto& [foreign, advice] : kEquivalents) {
    if (leaf_of(name) == foreign && (foreign != "optimizer" || name != foreign)) return std::string(advice);
  }
  std::vector<std::string> candidates;
  for (const Key& key : keys) {
    candidates.push_back(key.name);
    if (value.is_map()) candidates.push_back(key.name.substr(0, key.name.rfind('.')));
  }
  // The cost is the share of the name that is misspelt, so that short keys do not attract everything, plus a
  // penalty for another section.
  const std::string leaf = lowercase(leaf_of(name));
  const auto cost = [&](const std::string& candidate) {
    const std::string other = leaf_of(candidate);
    const auto longer = static_cast<double>(std::max(leaf.size(), other.size()));
    return static_cast<double>(edit_distance(leaf, other)) / longer +
           (section_of(candidate) == section_of(name) ? 0.0 : 0.25);
  };
  const std::string best = *std::ranges::min_element(candidates, {}, cost);
  return fmt::format("did you mean \"{}\"?", section_of(best) == section_of(name) ? leaf_of(best) : best);
}

}  // namespace trainer
