// Ranks several runs, and finds the settings in which they differ.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/report/digest.h"

namespace trainer::report {

struct Run {
  std::string name;
  std::vector<std::pair<std::string, std::string>> settings;  // Keys are dotted, and values are YAML.
  Digest digest;

  // Returns "null" for a key that the run lacks, as a config would spell it.
  std::string setting(const std::string& key) const;
};

struct Comparison {
  std::vector<Run> runs;  // The best run comes first.
  std::string set;        // This validation set ranks the runs; if it is empty, the training loss does.
  std::vector<std::string> differing_keys;

  // The result is empty if the run has not been validated on `set`.
  const SetDigest& validation_of(const Run& run) const;
  // Returns a sentence that says how the runs are ranked.
  std::string ranking() const;
};

// An empty `set` stands for the one on which most runs were validated.
Comparison rank_runs(std::vector<Run> runs, const std::string& set);

}  // namespace trainer::report
