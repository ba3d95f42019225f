// The limits on a config's size, depth and expansion, which docs/config.md states.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/arithmetic.h"
#include "trainer/config/node.h"

namespace trainer::config_limits {

inline constexpr size_t kFileBytes = 4 * kMebibyte;  // A file and its bases together.
inline constexpr size_t kBaseFiles = 100;
inline constexpr size_t kOverrides = 1000;
inline constexpr size_t kDepth = 16;
inline constexpr size_t kKeysInMap = 2000;
inline constexpr size_t kKeyBytes = 1000;
inline constexpr size_t kReferenceChain = 32;
inline constexpr int64_t kCopiedValues = 200'000;
inline constexpr int64_t kCopiedBytes = 16 * kMebibyte;

// Each of these throws an InputError that names `origin` if the number is past its limit.
void check_depth(size_t depth, const std::string& origin);
void check_keys_in_map(size_t count, const std::string& origin);
void check_key_bytes(size_t bytes, const std::string& origin);

// Counts what aliases or references copy, since a few lines of either can stand for billions of values.
// Values that are written out do not count, so a run's saved config is always within this budget.
class CopyBudget {
 public:
  // `copiers` is "aliases" or "references", for the error.
  explicit CopyBudget(const char* copiers) : copiers_(copiers) {}

  // Call this before copying `value` to `origin`, where it lies `depth` maps and lists deep.
  void spend(const Node& value, size_t depth, const std::string& origin);

 private:
  const char* copiers_;
  int64_t values_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace trainer::config_limits
