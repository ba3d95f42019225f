// The `run` keys.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

struct RunSection {
  std::string dir;
  int64_t seed = 1234;
  std::map<std::string, std::string> hub_commits;

  // This is no key. It tells where each tokenizer and source that was named on the hub lies on this host.
  std::map<std::string, std::string> downloads;

  // Returns the place of a download, or any other name as it is.
  std::string local_path(const std::string& name) const;
};

void declare(KeyTable& t, RunSection& c);

}  // namespace trainer
