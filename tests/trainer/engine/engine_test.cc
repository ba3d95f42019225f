#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <chrono>
#include <cmath>
#include <semaphore>
#include <set>
#include <thread>

#include "comm/collectives/chunked_reducer.h"
#include "tests/support/rig.h"

namespace trainer::test {
namespace {

using Catch::Matchers::WithinRel;

struct Outcome {
  double loss = 0;
  std::vector<float> first_moment;
};

Outcome one_step(const RigOptions& options, const Dataset& dataset, int64_t first = 0) {
  Outcome outcome;
  run_ranks(options, [&](const Rig& rig) {
    const double loss = rig.step(dataset, 1, first).loss;
    std::vector<float> first_moment = rig.first_moment();
    if (rig.rank == 0) outcome = {loss, std::move(first_moment)};
  });
  return outcome;
}

struct Expected {
  double loss = 0;
  std::vector<double> first_moment;
};

// Each sample in a step of its own, then weighted by its scored targets in fp64.
Expected weighted_by_targets(const RaggedDataset& dataset, DType precision) {
  double total = 0;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    total += static_cast<double>(dataset.scored_targets(sample));
  }
  Expected expected;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    const double weight = static_cast<double>(dataset.scored_targets(sample)) / total;
    if (weight == 0) continue;
    const Outcome alone =
        one_step({.global_size = 1, .micro_size = 1, .precision = precision}, dataset, sample);
    expected.loss += weight * alone.loss;
    expected.first_moment.resize(alone.first_moment.size());
    for (size_t i = 0; i < alone.first_moment.size(); ++i)
      expected.first_moment[i] += weight * alone.first_moment[i];
  }
  return expected;
}

void check_every_cut(const RaggedDataset& dataset) {
  const Expected expected = weighted_by_targets(dataset, DType::kF32);
  for (const auto& [ranks, micro_size] : {std::pair{1, 8}, {1, 1}, {2, 4}, {3, 2}}) {
    INFO(ranks << " ranks, micro-batch " << micro_size);
    const Outcome outcome = one_step({.ranks = ranks, .micro_size = micro_size}, dataset);
    CHECK_THAT(outcome.loss, WithinRel(expected.loss, 1e-6));
    CHECK(relative_distance(outcome.first_moment, expected.first_moment) < 1e-5);
  }
}

TEST_CASE("every scored target weighs the same, however the batch is cut") {
  check_every_cut(RaggedDataset({1, 2, 3, 4, 5, 6, 7, 8}));
}

TEST_CASE("a micro-batch or a rank with no scored target adds nothing, and still joins the collectives") {
  check_every_cut(RaggedDataset({0, 0, 0, 0, 5, 0, 7, 8}));
}

TEST_CASE("256 accumulated bf16 micro-batches stay within 1e-5 of an fp64 sum") {
  // Dividing by 256 times as many targets is exact in bf16, so only the accumulation differs.
  const RaggedDataset dataset(std::vector<int64_t>(256, kLength));
  const Expected expected = weighted_by_targets(dataset, DType::kBF16);
  const int ranks = GENERATE(1, 2);
  const Outcome outcome =
      one_step({.ranks = ranks, .global_size = 256, .micro_size = 1, .precision = DType::kBF16}, dataset);
  CHECK(relative_distance(outcome.first_moment, expected.first_moment) < 1e-5);
}

std::vector<float> weights_after_two_steps(const RigOptions& options) {
  const RaggedDataset dataset(std::vector<int64_t>(16, kLength));
  std::vector<float> weights;
  run_ranks(options, [&](const Rig& rig) {
    rig.step(dataset, 1, 0);
    rig.step(dataset, 2, 8);
    std::vector<float> state = rig.state(kWeights);
    if (rig.rank == 0) weights = std::move(state);
  });
  return weights;
}

TEST_CASE("with either stream delayed, overlap on equals overlap off bit for bit") {
  const double chunk_bytes = GENERATE(0, 4 * 61, 4 * 1000, 1e9);
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::microseconds(300)); };
  RigOptions options{
      .ranks = 3, .micro_size = 2, .reduction = {false, chunk_bytes}, .zero_stage = GENERATE(0, 1, 2, 3)};
  const std::vector<float> expected = weights_after_two_steps(options);

  options.reduction.overlap = true;
  SECTION("slow compute") {
    options.before_backward = [&](int, size_t, const BlockCall&) { pause(); };
    CHECK(weights_after_two_steps(options) == expected);
  }
  SECTION("slow communication") {
    options.before_reduction = [&](int) { pause(); };
    CHECK(weights_after_two_steps(options) == expected);
  }
}

TEST_CASE("reduction starts during the last backward pass, and only then") {
  const bool overlap = GENERATE(true, false);
  std::counting_semaphore<> reductions(0);
  std::vector<bool> reducing;  // As each of rank 0's two backward passes reaches the input block.
  const RigOptions options{.ranks = 2,
                           .micro_size = 2,
                           .reduction = {overlap, 4096},
                           .before_backward =
                               [&](int rank, size_t block, const BlockCall&) {
                                 if (rank != 0 || block != 0) return;
                                 const bool due = overlap && reducing.size() == 1;
                                 const std::chrono::milliseconds patience(due ? 30'000 : 20);
                                 reducing.push_back(reductions.try_acquire_for(patience));
                               },
                           .before_reduction =
                               [&](int rank) {
                                 if (rank == 0) reductions.release();
                               }};
  one_step(options, RaggedDataset(std::vector<int64_t>(8, kLength)));
  CHECK(reducing == std::vector{false, overlap});
}

TEST_CASE("under a pipeline too, reduction starts during the last backward pass") {
  std::counting_semaphore<> reductions(0);
  std::vector<bool> reducing;
  const RigOptions options{.ranks = 4,
                           .micro_size = 2,
                           .reduction = {true, 4096},
                           .pipeline = 2,
                           .before_backward =
                               [&](int rank, size_t block, const BlockCall&) {
                                 if (rank != 0 || block != 0) return;
                                 reducing.push_back(reductions.try_acquire_for(
                                     std::chrono::milliseconds(reducing.empty() ? 20 : 30'000)));
                               },
                           .before_reduction =
                               [&](int rank) {
                                 if (rank == 0) reductions.release();
                               }};
  one_step(options, RaggedDataset(std::vector<int64_t>(8, kLength)));
  CHECK(reducing == std::vector{false, true});
}

TEST_CASE("an overflow in one shard of one stage makes every rank skip, and name the same tensor") {
  RigOptions options = GENERATE(RigOptions{.ranks = 3}, RigOptions{.ranks = 3, .zero_stage = 3},
                                RigOptions{.ranks = 8, .zero_stage = 2, .pipeline = 2, .tensor = 2});
  options.before_backward = [&](int rank, size_t block, const BlockCall& call) {
    // Segment 3 is the second layer's, and its query matrix follows two vectors. Of ranks 3 and 7, one holds
    // it.
    if ((rank + 1 == options.ranks || rank == 3) && block == 2)
      call.gradients.segments.at(3).as<float>()[256] = HUGE_VALF;
  };
  const RaggedDataset dataset(std::vector<int64_t>(8, kLength));
  std::vector<std::string> verdicts(options.ranks);
  run_ranks(options, [&](const Rig& rig) {
    const std::vector<float> before = rig.state(kWeights);
    const bool applied = rig.step(dataset).applied;
    const std::string tensor = rig.engine.first_bad_tensor();
    verdicts[rig.rank] = (rig.state(kWeights) != before || applied ? "applied " : "skipped ") + tensor;
  });
  CHECK(verdicts == std::vector<std::string>(options.ranks, "skipped layers.1.query.weight"));
}

TEST_CASE("after 100 steps all copies of a tensor are bit-equal, and one that is not is named") {
  const RaggedDataset dataset(std::vector<int64_t>(800, kLength));
  std::vector<std::map<std::string, uint64_t>> trained(12);
  std::vector<std::map<std::string, uint64_t>> spoilt(12);
  run_ranks({.ranks = 12, .micro_size = 3, .pipeline = 2, .tensor = 2}, [&](const Rig& rig) {
    for (int64_t step = 0; step < 100; ++step) rig.step(dataset, step + 1, 8 * step);
    trained[rig.rank] = rig.engine.state().replica_digests();
    rig.engine.state().load(kWeights,
                            [&](const Parameter& parameter, int64_t first, std::span<float> values) {
                              std::ranges::fill(values, 1.0F);
                              if (rig.rank == 7 && parameter.name == "final_norm.bias" && first == 0)
                                values[3] = std::nextafter(1.0F, 2.0F);
                            });
    spoilt[rig.rank] = rig.engine.state().replica_digests();
  });
  const auto disagreements = [](const std::vector<std::map<std::string, uint64_t>>& ranks) {
    std::map<std::string, uint64_t> first;
    std::set<std::string> names;
    for (const auto& digests : ranks) {
      for (const auto& [name, digest] : digests) {
        if (first.emplace(name, digest).first->second != digest) names.insert(name);
      }
    }
    return names;
  };
  CHECK(trained[0].contains("token_embedding.weight (tensor rank 0)"));
  CHECK(trained[6].contains("token_embedding.weight (tensor rank 0)"));
  CHECK(disagreements(trained).empty());
  CHECK(disagreements(spoilt) == std::set<std::string>{"final_norm.bias"});
}

TEST_CASE("an update whose loss or norm is over its limit is not applied") {
  const RaggedDataset dataset(std::vector<int64_t>(8, kLength));
  run_ranks({}, [&](const Rig& rig) {
    const Batch batch = rig.loader.load({&dataset, 0, 8});
    const StepResult free = rig.engine.train(batch, {});
    const std::vector<float> before = rig.first_moment();
    CHECK_FALSE(rig.engine.train(batch, {.max_loss = 0.99 * free.loss}).applied);
    CHECK_FALSE(rig.engine.train(batch, {.loss_scale = 8, .max_grad_norm = 0.99 * free.grad_norm}).applied);
    CHECK(rig.first_moment() == before);
    CHECK(rig.engine
              .train(batch,
                     {.loss_scale = 8, .max_loss = 1.01 * free.loss, .max_grad_norm = 1.01 * free.grad_norm})
              .applied);
  });
}

TEST_CASE("the chunk size sets the number of reductions") {
  const auto reductions_with = [](double chunk_bytes) {
    int count = 0;
    one_step({.ranks = 2,
              .micro_size = 4,
              .reduction = {true, chunk_bytes},
              .before_reduction =
                  [&](int rank) {
                    if (rank == 0) ++count;
                  }},
             RaggedDataset(std::vector<int64_t>(8, kLength)));
    return count - 1;  // One carries the loss and the norm.
  };
  CHECK(reductions_with(1e9) == 1);
  CHECK(reductions_with(0) == 2 + 2 * 16 + 2);  // The embeddings, two layers, the final norm.
  CHECK(even_chunk_ends(10, 16) == std::vector<int64_t>{4, 8, 10});
  CHECK(even_chunk_ends(300, 4 * 130) == std::vector<int64_t>{128, 256, 300});
}

}  // namespace
}  // namespace trainer::test
