#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <map>

#include "trainer/cli/commands.h"

namespace trainer {
namespace {

CLI::App* add_command(CLI::App& app, const Usage& usage) {
  CLI::App* command = app.add_subcommand(usage.name, usage.summary);
  command->footer(fmt::format("Example: trainer {} {}", usage.name, usage.example));
  for (const Option& option : usage.options) {
    const auto take_all = [take = option.take](const CLI::results_t& words) {
      std::ranges::for_each(words, take);
      return true;
    };
    CLI::Option* added = option.values == Option::Values::kNone
                             ? command->add_flag_callback(
                                   option.name, [take = option.take] { take(""); }, option.help)
                             : command->add_option(option.name, take_all, option.help);
    if (option.values == Option::Values::kMany) added->expected(1, -1)->allow_extra_args();
    added->required(option.required);
  }
  return command;
}

bool names_a_config(const std::string& argument) {
  return !argument.starts_with('-') &&
         (argument.find_first_of("./") != std::string::npos || std::filesystem::is_regular_file(argument));
}

int dispatch(Arguments arguments) {
  CLI::App app("Trains transformers on GPUs and CPUs.", "trainer");
  app.require_subcommand(0, 1);
  const std::array commands = {train_command(),  plan_command(),     eval_command(),
                               export_command(), generate_command(), tokenize_command(),
                               data_command(),   selftest_command(), keys_command()};
  std::map<const CLI::App*, Command*> by_parser;
  for (const auto& command : commands) by_parser[add_command(app, command->usage())] = command.get();

  if (!arguments.empty() && app.get_subcommand_no_throw(arguments[0]) == nullptr &&
      (names_a_config(arguments[0]) || arguments[0] == "--fresh")) {
    arguments.insert(arguments.begin(), "train");
  }
  try {
    app.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + "; see trainer --help");
  }
  if (app.get_subcommands().empty()) throw InputError("name a command\n" + app.help());
  return by_parser.at(app.get_subcommands().front())->run(arguments);
}

}  // namespace

int run_command_line(Arguments arguments) {
  try {
    return dispatch(std::move(arguments));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return static_cast<int>(exit_status_of(error));
  }
}

}  // namespace trainer
