#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "trainer/cli/commands.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"

namespace trainer {
namespace {

CLI::App* add_train(CLI::App& app, TrainCommand& command) {
  CLI::App* sub = app.add_subcommand("train", "Train, or resume. `trainer CONFIG` means the same.");
  sub->add_option("CONFIG", command.config, "A YAML file; `trainer keys` lists its keys")->required();
  sub->add_option("OVERRIDES", command.overrides, "KEY=VALUE, such as optim.lr=3e-4");
  sub->add_flag("--fresh", command.fresh, "Move a saved run aside and start anew");
  return sub;
}

CLI::App* add_export(CLI::App& app, ExportCommand& command) {
  CLI::App* sub = app.add_subcommand("export", "Write a run or a checkpoint as a Hugging Face folder.");
  sub->add_option("SOURCE", command.source, "A checkpoint, or a run for its newest")->required();
  sub->add_option("OUT_DIR", command.folder, "The folder to write")->required();
  sub->add_option_function<std::string>(
      "--dtype",
      [&command](const std::string& name) {
        command.dtype = types::precision().read(Node::scalar(name));
        if (!command.dtype) throw CLI::ValidationError("--dtype must be fp32, bf16 or fp16, not " + name);
      },
      "fp32, bf16 or fp16; by default the training precision");
  sub->add_flag("--force", command.force, "Write into a folder that is not empty");
  return sub;
}

CLI::App* add_selftest(CLI::App& app, SelftestCommand& command) {
  CLI::App* sub = app.add_subcommand("selftest", "Check kernels and collectives on this hardware.");
  sub->add_option("--device", command.device, "What to check")->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  sub->add_option("--devices", command.devices, "Processes to start; by default one per GPU")
      ->check(CLI::Range(1, 1024));
  sub->add_option("--filter", command.options.filter, "Only the cases whose name holds this");
  sub->add_flag("--quick", command.options.quick, "Only small shapes");
  sub->add_flag("--own-kernels", command.options.own_kernels, "Leave out cuBLASLt and cuDNN");
  sub->add_flag("--huge", command.options.huge, "Also tensors past 2^31 elements");
  sub->add_flag("--timing", command.timing, "Time each kernel instead");
  return sub;
}

bool names_a_config(const std::string& argument) {
  return !argument.starts_with('-') &&
         (argument.find_first_of("./") != std::string::npos || std::filesystem::is_regular_file(argument));
}

int dispatch(Arguments arguments) {
  CLI::App app("Trains transformers on GPUs and CPUs.", "trainer");
  app.require_subcommand(0, 1);
  TrainCommand train;
  ExportCommand export_model;
  SelftestCommand selftest;
  const CLI::App* train_app = add_train(app, train);
  const CLI::App* export_app = add_export(app, export_model);
  const CLI::App* selftest_app = add_selftest(app, selftest);
  const CLI::App* keys_app = app.add_subcommand("keys", "List the config keys.");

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
  if (*train_app) return train.run(arguments);
  if (*export_app) return export_model.run();
  if (*selftest_app) return selftest.run(arguments);
  if (!*keys_app) throw InputError("name a command\n" + app.help());
  std::fputs(key_reference().c_str(), stdout);
  return 0;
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
