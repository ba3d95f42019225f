#include "tests/support/loop_rig.h"

#include <fstream>

#include "trainer/loop/training_loop.h"

namespace trainer::test {
namespace {

class NoStore final : public RunStore {
  void save(const Progress& /*progress*/) override {}
  void confirm() override {}
  void finish() override {}
  Progress roll_back(int64_t /*step*/, const std::function<void(Progress&)>& /*edit*/) override { return {}; }
  bool holds(int64_t /*step*/) const override { return false; }
  bool is_writing() override { return false; }
  bool is_lost() override { return false; }
  double save_seconds() const override { return 0; }
};

State whole_state(const Rig& rig) {
  State state;
  for (const char* kind : {"weights", "exp_avg", "exp_avg_sq"}) state.push_back(rig.state(kind));
  return state;
}

}  // namespace

LoopResult run_experiment(const RigOptions& options, const Experiment& experiment,
                          const LossScaler& initial_scaler, int64_t first) {
  const auto file = std::filesystem::path(std::getenv("TEST_TMPDIR")) / "metrics.jsonl";
  std::filesystem::remove(file);
  LoopResult result{std::vector<RankResult>(options.ranks)};
  run_ranks(options, [&](const Rig& rig) {
    RankResult& mine = result.ranks[rig.rank];
    LossScaler scaler = initial_scaler;
    Reporter reporter;
    if (rig.rank == 0) reporter.open(file, 0, 1000, /*resumes=*/false);
    Job job(Launch{});  // The rig's ranks meet only in the engine.
    NoStore store;
    mine.before = whole_state(rig);
    TrainingLoop loop({job, experiment, rig.engine, rig.loader, scaler, reporter, store}, {.samples = first});
    try {
      loop.run();
    } catch (const Error& error) {
      mine.error = error.what();
    }
    mine.progress = loop.progress();
    mine.after = whole_state(rig);
    mine.loss_scale = scaler.scale();
  });
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) result.records.push_back(Json::parse(line));
  return result;
}

}  // namespace trainer::test
