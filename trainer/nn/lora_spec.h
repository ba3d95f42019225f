// Which layers of a model have low-rank adapters (Hu et al., 2021), and what that leaves of the base to
// train.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

// An adapter's tensors are named after the modules that it adapts, with these endings.
inline constexpr std::string_view kLoraA = ".lora_a";  // [rank, in], named after its first module
inline constexpr std::string_view kLoraB = ".lora_b";  // [out, rank], one for each of its modules

// Returns "layers.0.up" for "layers.0.up.weight".
inline std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }
inline bool is_adapter(const std::string& tensor) {
  return tensor.ends_with(kLoraA) || tensor.ends_with(kLoraB);
}

struct LoraSpec {
  int64_t rank = 0;  // This is 0 for a model without adapters.
  double alpha = 0;
  bool rslora = false;
  // Each entry lists the modules of one adapter. Those that transformers keeps as one, such as GPT-2's query,
  // key and value, share an adapter.
  std::vector<std::vector<std::string>> targets;
  std::vector<std::string> trained_in_full;  // These modules are not part of the base.
  bool nf4 = false;                          // Whether the base's matrices inside layers are stored in NF4.

  bool is_on() const { return rank > 0; }
  double scale() const {
    return alpha / (rslora ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank));
  }
  // A tensor of the base is frozen, and checkpoints leave it out.
  bool is_base(const std::string& tensor) const {
    return is_on() && !is_adapter(tensor) && std::ranges::count(trained_in_full, module_of(tensor)) == 0;
  }

  bool operator==(const LoraSpec&) const = default;
};

}  // namespace trainer
