#include "trainer/data/source.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace trainer {

// A source may have tens of thousands of files, so the search goes through a hash table.
std::vector<Fingerprint> shared_files(std::span<const Fingerprint> files,
                                      std::span<const Fingerprint> others) {
  std::unordered_multimap<std::string_view, const Fingerprint*> by_digest;
  for (const Fingerprint& other : others) by_digest.emplace(other.digest, &other);
  std::vector<Fingerprint> shared;
  for (const Fingerprint& file : files) {
    const auto [first, end] = by_digest.equal_range(file.digest);
    if (std::any_of(first, end, [&](const auto& entry) { return same_contents(file, *entry.second); }))
      shared.push_back(file);
  }
  return shared;
}

}  // namespace trainer
