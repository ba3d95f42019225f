#include "trainer/cli/commands.h"

namespace trainer {
namespace {

struct TokenizeCommand final : Command {
  Usage usage() override { return {"tokenize", "Not built yet.", ""}; }

  int run(const Arguments& /*arguments*/) override { throw InputError("this command is not built yet"); }
};

}  // namespace

std::unique_ptr<Command> tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace trainer
