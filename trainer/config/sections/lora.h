// The `lora` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/config/section.h"

namespace trainer {

inline constexpr const char* kAllLinear = "all-linear";

struct LoraSection {
  std::optional<int64_t> r;
  std::optional<double> alpha;
  double dropout = 0;
  std::vector<std::string> target_modules = {kAllLinear};
  bool use_rslora = false;
  std::vector<std::string> modules_to_save;
  std::optional<std::string> from;
  std::string base_precision = "auto";

  bool is_on() const { return r || from; }
};

void declare(KeyTable& t, LoraSection& c);
void settle(LoraSection& c, const Config& config);

}  // namespace trainer
