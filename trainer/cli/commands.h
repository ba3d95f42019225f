// The program's commands. Each returns its exit status, or throws an error that carries one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "trainer/selftest/selftest.h"

namespace trainer {

// The command line after the program's name, which the built-in launcher passes on to each rank.
using Arguments = std::vector<std::string>;

struct TrainCommand {
  std::string config;
  std::vector<std::string> overrides;
  bool fresh = false;

  int run(const Arguments& arguments) const;
};

struct ExportCommand {
  std::string source;
  std::string folder;
  std::optional<DType> dtype;
  bool force = false;

  int run() const;
};

struct SelftestCommand {
  std::string device = "auto";
  std::optional<int> devices;
  selftest::Options options;
  bool timing = false;

  int run(const Arguments& arguments) const;
};

// Parses the command line, runs the command, and prints any error.
int run_command_line(Arguments arguments);

}  // namespace trainer
