#include "trainer/cli/commands.h"

namespace trainer {
namespace {

struct PlanCommand final : Command {
  Usage usage() override { return {"plan", "Not built yet.", ""}; }

  int run(const Arguments& /*arguments*/) override { throw InputError("this command is not built yet"); }
};

}  // namespace

std::unique_ptr<Command> plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace trainer
