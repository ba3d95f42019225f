#include "trainer/cli/commands.h"

namespace trainer {
namespace {

struct DataCommand final : Command {
  Usage usage() override { return {"data", "Not built yet.", ""}; }

  int run(const Arguments& /*arguments*/) override { throw InputError("this command is not built yet"); }
};

}  // namespace

std::unique_ptr<Command> data_command() { return std::make_unique<DataCommand>(); }

}  // namespace trainer
