// Several runs, ranked, with the settings in which they differ.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/report/digest.h"

namespace trainer::report {

struct Run {
  std::string name;
  std::vector<std::pair<std::string, std::string>> settings;  // Dotted keys, and their values as YAML.
  Digest digest;

  // "null" for a key that it lacks, as in a config.
  std::string setting(const std::string& key) const;
};

struct Comparison {
  std::vector<Run> runs;  // The best first.
  std::string set;        // Of validation data, that ranks them; empty if training loss does.
  std::vector<std::string> differing_keys;

  // Empty if the run has not been validated on `set`.
  const SetDigest& validation_of(const Run& run) const;
  // A sentence on the order.
  std::string ranking() const;
};

// With no `set`, takes the one on which most runs were validated.
Comparison rank_runs(std::vector<Run> runs, const std::string& set);

}  // namespace trainer::report
