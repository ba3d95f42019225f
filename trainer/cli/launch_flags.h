// The flags of the built-in launcher, and what they mean beside another launcher.
#pragma once

#include <optional>
#include <string>

#include "comm/launch/launcher.h"
#include "trainer/cli/command.h"

namespace trainer {

struct LaunchFlags {
  void add_options(Usage& usage);
  // Whether they ask for the built-in launcher even for one process. Throws if they cannot be obeyed under
  // `outer`, the launcher that started this process.
  bool need_launcher(const std::optional<Launch>& outer) const;
  LaunchOptions resolve(const std::optional<Launch>& outer) const;

  int64_t nodes = 1;
  std::optional<int64_t> node_rank;
  std::string master_address;
  std::optional<int64_t> master_port;
  int64_t max_restarts = 0;
};

}  // namespace trainer
