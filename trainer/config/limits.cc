#include "trainer/config/limits.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/text.h"

namespace trainer::config_limits {

void check_depth(size_t depth, const std::string& origin) {
  if (depth <= kDepth) return;
  throw InputError(
      fmt::format("{}: this value is nested too deeply; the limit is {} levels", origin, kDepth));
}

void check_keys_in_map(size_t count, const std::string& origin) {
  if (count <= kKeysInMap) return;
  throw InputError(fmt::format("{}: this map has too many keys; the limit is {}", origin,
                               with_commas(int64_t{kKeysInMap})));
}

void check_key_bytes(size_t bytes, const std::string& origin) {
  if (bytes <= kKeyBytes) return;
  throw InputError(fmt::format("{}: this key is too long; the limit is {} bytes", origin,
                               with_commas(int64_t{kKeyBytes})));
}

void CopyBudget::spend(const Node& value, size_t depth, const std::string& origin) {
  check_depth(depth, origin);
  ++values_;
  bytes_ += std::ssize(value.key) + std::ssize(value.text);
  if (values_ > kCopiedValues || bytes_ > kCopiedBytes) {
    throw InputError(
        fmt::format("{}: the config's {} expand too far; the limit is {} values and {} of text in all",
                    origin, copiers_, with_commas(kCopiedValues), byte_size(kCopiedBytes)));
  }
  for (const Node& item : value.items) spend(item, depth + 1, origin);
}

}  // namespace trainer::config_limits
