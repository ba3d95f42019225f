#include "comm/launch/stop_signals.h"
#include "trainer/cli/command.h"
#include "trainer/cli/on_ranks.h"
#include "trainer/run/training_session.h"

namespace trainer {
namespace {

struct TrainCommand final : Command {
  OnRanks ranks;
  bool fresh = false;

  Usage usage() override {
    Usage usage{"train", "Train, or resume. `trainer CONFIG` means the same.", "run.yaml optim.lr=3e-4"};
    ranks.add_options(usage);
    usage.flag("--fresh", fresh, "Move a saved run aside and start anew");
    return usage;
  }

  int run(const Arguments& arguments) override {
    catch_stop_signals();
    ExitStatus ending = ExitStatus::kFinished;
    const int status =
        ranks.run(arguments, [&](Job& job, const Config& config) { ending = train(job, config, fresh); });
    return status != 0 ? status : static_cast<int>(ending);
  }
};

}  // namespace

std::unique_ptr<Command> train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace trainer
