// The program's commands, one to a file.
#pragma once

#include <memory>
#include <vector>

#include "trainer/cli/command.h"

namespace trainer {

std::unique_ptr<Command> train_command();
std::unique_ptr<Command> plan_command();
std::unique_ptr<Command> eval_command();
std::unique_ptr<Command> export_command();
std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> transcribe_command();
std::unique_ptr<Command> tokenize_command();
std::unique_ptr<Command> data_command();
std::unique_ptr<Command> selftest_command();
std::unique_ptr<Command> keys_command();
std::unique_ptr<Command> report_command();
std::unique_ptr<Command> completion_command();

// In the order of `--help`.
std::vector<std::unique_ptr<Command>> all_commands();

// Parses the command line, runs the command, and prints any error.
int run_command_line(Arguments arguments);

}  // namespace trainer
