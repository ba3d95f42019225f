#include "trainer/cli/command.h"
#include "trainer/cli/on_ranks.h"
#include "trainer/run/evaluate.h"

namespace trainer {
namespace {

struct EvalCommand final : Command {
  OnRanks ranks{.trains = false};
  bool best = false;

  Usage usage() override {
    Usage usage{"eval", "Score the run's newest checkpoint, or model.from, on each validation set.",
                "run.yaml data.val=test.jsonl"};
    ranks.add_options(usage);
    usage.flag("--best", best, "Take the run's best checkpoint instead");
    return usage;
  }

  int run(const Arguments& arguments) override {
    return ranks.run(arguments, [&](Job& job, const Config& config) {
      evaluate(job, config, best ? Pick::kBest : Pick::kNewest);
    });
  }
};

}  // namespace

std::unique_ptr<Command> eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace trainer
