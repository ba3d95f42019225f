#include "trainer/cli/command.h"
#include "trainer/config/parse.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

struct KeysCommand final : Command {
  Usage usage() override { return {"keys", "List the config keys.", ""}; }

  int run(const Arguments& /*arguments*/) override {
    print_result(key_reference());
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> keys_command() { return std::make_unique<KeysCommand>(); }

}  // namespace trainer
