// Where training or validation tokens come from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace trainer {

enum class TokenFormat : uint8_t { kDetect, kText, kJsonl, kUint16, kUint32 };

struct Source {
  std::string path;  // A file or a glob.
  TokenFormat format = TokenFormat::kDetect;
  std::optional<double> weight;  // Its share of the samples, against the other sources' weights.
};

// Tells whether a file still holds what a run was trained on.
struct Fingerprint {
  std::string path;
  int64_t tokens = 0;
  std::string digest;

  bool operator==(const Fingerprint&) const = default;
};

}  // namespace trainer
