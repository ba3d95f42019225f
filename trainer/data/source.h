// Where training or validation tokens come from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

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

// Returns whether two files hold the same tokens, wherever they lie.
inline bool same_contents(const Fingerprint& a, const Fingerprint& b) {
  return a.tokens == b.tokens && a.digest == b.digest;
}

// Returns those of `files`, in their order, that have the same contents as one of `others`.
std::vector<Fingerprint> shared_files(std::span<const Fingerprint> files,
                                      std::span<const Fingerprint> others);

}  // namespace trainer
