#include "trainer/selftest/cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace trainer::selftest {

void CaseGroup::add(std::string_view operation, std::initializer_list<std::string_view> variants,
                    const std::function<void(KernelCheck&, Variant)>& body) const {
  for (const std::string_view words : variants) {
    std::string name = fmt::format("{} {} {}", operation, name_of(limits.precision), shape);
    if (!words.empty()) name += fmt::format(" {}", words);
    if (tier == Tier::kShifted) name += " shifted";
    table.push_back({name, limits, tier, [body, words](KernelCheck& check) { body(check, {words}); },
                     names_implementation});
    if (tier != Tier::kSmall) break;
  }
}

DropoutCase::DropoutCase(KernelCheck& check, Variant variant, int64_t batch, double probability)
    : batch_(batch) {
  if (!variant.has("dropout")) return;
  mask_ = DropoutMask(probability,
                      {.seed = 0x123456789abcdef, .purpose = Purpose::kFeedForwardDropout, .site = 3});
  samples_ = &check.input(random_ids(check, batch, 1, int64_t{1} << 40), DType::kI64);
}

const Tensor& document_starts(KernelCheck& check, Variant variant, int64_t batch, int64_t length) {
  if (!variant.has("documents")) return kAbsent;
  constexpr std::array<int64_t, 7> kLengths = {2, 1, 66, 30, 5, 200, 64};
  Matrix starts(batch * length, 1);
  size_t document = 0;
  for (int64_t row = 0; row < starts.size();) {
    const int64_t start = row % length;
    const int64_t count = std::min(kLengths.at(document++ % kLengths.size()), length - start);
    std::fill_n(&starts[row], count, static_cast<double>(start));
    row += count;
  }
  return check.input(starts, DType::kI32);
}

Matrix random_ids(KernelCheck& check, int64_t rows, int64_t cols, int64_t limit) {
  const auto range = static_cast<double>(limit);
  Matrix ids = check.random(rows, cols, range);
  for (double& id : ids.values) id = std::floor(std::fmod(std::abs(id), range));
  return ids;
}

}  // namespace trainer::selftest
