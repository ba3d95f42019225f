// Describes the files that training or validation tokens come from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace trainer {

enum class TokenFormat : uint8_t {
  kDetect,
  kText,
  kJsonl,
  kJsonArray,
  kCsv,
  kTsv,
  kParquet,
  kArrow,
  kUint16,
  kUint32
};

// Each pair is our name for a field of a record, and then the file's name for it.
using Fields = std::vector<std::pair<std::string, std::string>>;

struct Source {
  std::string path;  // The path names a file, a folder or a glob.
  TokenFormat format = TokenFormat::kDetect;
  // The source's share of the samples is its weight over the sum of all weights.
  std::optional<double> weight;
  Fields fields;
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
