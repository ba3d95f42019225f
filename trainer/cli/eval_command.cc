#include "trainer/cli/commands.h"

namespace trainer {
namespace {

struct EvalCommand final : Command {
  Usage usage() override { return {"eval", "Not built yet.", ""}; }

  int run(const Arguments& /*arguments*/) override { throw InputError("this command is not built yet"); }
};

}  // namespace

std::unique_ptr<Command> eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace trainer
