#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "tests/support/loop_rig.h"

namespace trainer::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

// One epoch in batches of 4, from position `first` on. The rate warms up through 0.01, 0.02, 0.03.
LoopResult run_loop(RigOptions options, const std::vector<int64_t>& lengths, int64_t first = 0,
                    const char* on_overflow = "skip") {
  options.global_size = 4;
  options.micro_size = ceil_div(4, options.ranks);
  Experiment experiment;
  experiment.config.trainer = {.max_epochs = 1, .global_batch_size = 4};
  experiment.config.amp.on_overflow = on_overflow;
  experiment.config.run.dir = std::getenv("TEST_TMPDIR");
  experiment.task.train = std::make_unique<RaggedDataset>(lengths);
  experiment.length = RunLength(experiment.config, experiment.task.train->size());
  experiment.schedule = {
      .kind = &schedule_kind("CosineAnnealing"), .peak = 0.04, .max_steps = 9, .warmup_steps = 3};

  const bool scaled = options.precision == DType::kF16;
  const LossScaler scaler(
      {.policy = scaled ? ScalePolicy::kDynamic : ScalePolicy::kFixed, .initial_scale = scaled ? 64.0 : 1.0});
  return run_experiment(options, experiment, scaler, first);
}

// Spoils one gradient of the last rank in the batch that starts at `position`, the first few `times` that it
// is run.
RigOptions overflow_at(int64_t position, int ranks, DType precision, float value = INFINITY, int times = 1) {
  return {.ranks = ranks,
          .precision = precision,
          .before_backward = [=, left = std::make_shared<int>(times)](int rank, size_t block,
                                                                      const BlockCall& call) {
            if (rank == ranks - 1 && block == 1 &&
                call.batch.positions.as<int64_t>()[0] / 4 == position / 4 && (*left)-- > 0) {
              call.gradients.segments[2].as<float>()[3] = value;
            }
          }};
}

TEST_CASE("a step with no scored target changes nothing, and is reported") {
  const LoopResult result = run_loop({.ranks = 2}, {0, 0, 0, 0});
  CHECK(result.ranks[0].after == result.ranks[0].before);
  CHECK(result.ranks[0].progress.step == 0);
  CHECK(result.field("skip", "reason") == std::vector<Json>{"it has no scored target"});
}

TEST_CASE("in every precision a bad gradient leaves weights and moments bit for bit, and is logged") {
  const DType precision = GENERATE(DType::kF32, DType::kBF16, DType::kF16);
  const float value = GENERATE(INFINITY, NAN);
  const LoopResult one_step = run_loop({.precision = precision}, std::vector<int64_t>(4, kLength));
  const LoopResult then_skip =
      run_loop(overflow_at(4, 1, precision, value), std::vector<int64_t>(8, kLength));
  CHECK(one_step.ranks[0].after != one_step.ranks[0].before);
  CHECK(then_skip.ranks[0].after == one_step.ranks[0].after);
  CHECK(then_skip.field("skip", "step") == std::vector<Json>{2});
  CHECK(then_skip.ranks[0].progress.samples == 8);
}

TEST_CASE("an overflow on one rank makes all skip, and hold the same scale and weights") {
  const LoopResult result =
      run_loop(overflow_at(4, GENERATE(3, 4), DType::kF16), std::vector<int64_t>(12, kLength));
  for (const RankResult& rank : result.ranks) {
    CHECK(rank.progress.step == 2);
    CHECK(rank.progress.skips == 1);
    CHECK(rank.loss_scale == 32);
    CHECK(rank.after == result.ranks[0].after);
  }
  CHECK(result.field("skip", "old_loss_scale") == std::vector<Json>{64});
  CHECK(result.field("skip", "new_loss_scale") == std::vector<Json>{32});
}

TEST_CASE("an overflow on one rank of three makes all repeat the batch at a lower scale") {
  const LoopResult result =
      run_loop(overflow_at(4, 3, DType::kF16, INFINITY, 2), std::vector<int64_t>(12, kLength), 0, "retry");
  for (const RankResult& rank : result.ranks) {
    CHECK(rank.progress.step == 3);
    CHECK(rank.progress.skips == 0);
    CHECK(rank.loss_scale == 16);
    CHECK(rank.after == result.ranks[0].after);
  }
  CHECK(result.field("retry", "step") == std::vector<Json>{2, 2});
  CHECK(result.field("retry", "new_loss_scale") == std::vector<Json>{32, 16});
  CHECK(result.field("train", "position") == std::vector<Json>{0, 4, 8});
  CHECK(result.field("train", "loss_scale") == std::vector<Json>{64, 16, 16});
}

TEST_CASE("retries end at the lowest scale, with the step, the tensor and the samples named") {
  const LoopResult result =
      run_loop(overflow_at(4, 3, DType::kF16, INFINITY, 99), std::vector<int64_t>(12, kLength), 0, "retry");
  CHECK(result.field("retry", "new_loss_scale") == std::vector<Json>{32, 16, 8, 4, 2, 1});
  for (const RankResult& rank : result.ranks) {
    CHECK_THAT(rank.error, StartsWith("diverged at step 2: a gradient is not finite at loss scale 1"));
    CHECK_THAT(rank.error, ContainsSubstring("the first bad gradient is that of layers.0."));
    CHECK_THAT(rank.error, ContainsSubstring("positions 4 to 7 (sample 4; sample 5; sample 6; sample 7)"));
  }
}

TEST_CASE("a skip advances neither the rate nor Adam's count") {
  const int ranks = GENERATE(1, 4);
  const std::vector<int64_t> lengths(16, kLength);
  const LoopResult skipped = run_loop(overflow_at(0, ranks, DType::kF32), lengths);
  const LoopResult started_later = run_loop({.ranks = ranks}, lengths, 4);
  CHECK(skipped.field("train", "step") == std::vector<Json>{1, 2, 3});
  CHECK(skipped.field("train", "lr") == std::vector<Json>{0.01, 0.02, 0.03});
  CHECK(skipped.ranks[0].after == started_later.ranks[0].after);
}

}  // namespace
}  // namespace trainer::test
