#include "trainer/cli/commands.h"

namespace trainer {
namespace {

struct GenerateCommand final : Command {
  Usage usage() override { return {"generate", "Not built yet.", ""}; }

  int run(const Arguments& /*arguments*/) override { throw InputError("this command is not built yet"); }
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<GenerateCommand>(); }

}  // namespace trainer
