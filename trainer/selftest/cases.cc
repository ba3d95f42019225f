#include "trainer/selftest/cases.h"

#include <fmt/format.h>

#include <cmath>

namespace trainer::selftest {

void CaseGroup::add(std::string_view operation, std::initializer_list<std::string_view> variants,
                    const std::function<void(Trial&, Variant)>& body) const {
  for (const std::string_view words : variants) {
    std::string name = fmt::format("{} {} {}", operation, name_of(limits.precision), shape);
    if (!words.empty()) name += fmt::format(" {}", words);
    if (tier == Tier::kShifted) name += " shifted";
    table.push_back(
        {name, limits, tier, [body, words](Trial& trial) { body(trial, {words}); }, names_implementation});
    if (tier != Tier::kSmall) break;
  }
}

DropoutCase::DropoutCase(Trial& trial, Variant variant, int64_t batch, double probability) {
  if (!variant.has("dropout")) return;
  mask_ = DropoutMask(probability,
                      {.seed = 0x123456789abcdef, .purpose = Purpose::kFeedForwardDropout, .site = 3});
  samples_ = &trial.input(random_ids(trial, batch, 1, int64_t{1} << 40), DType::kI64);
}

Matrix random_ids(Trial& trial, int64_t rows, int64_t cols, int64_t limit) {
  const auto range = static_cast<double>(limit);
  Matrix ids = trial.random(rows, cols, range);
  for (double& id : ids.values) id = std::floor(std::fmod(std::abs(id), range));
  return ids;
}

}  // namespace trainer::selftest
