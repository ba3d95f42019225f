#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>
#include <set>

#include "core/spec_augment.h"
#include "core/text.h"
#include "trainer/speech/speech_dataset.h"

namespace trainer {
namespace {

std::vector<int64_t> ranks_at(const LengthOrder& order, int64_t first, int64_t count) {
  std::vector<int64_t> ranks(count);
  for (int64_t i = 0; i < count; ++i) ranks[i] = order.rank_at(first + i);
  return ranks;
}

TEST_CASE("each epoch has every sample once") {
  const LengthOrder order{GENERATE(1, 3, 16, 103), GENERATE(1, 5, 16, 200), 7, GENERATE(true, false)};
  std::vector<int64_t> all(order.size);
  std::iota(all.begin(), all.end(), 0);
  for (const int64_t epoch : {0, 1, 2, 1'000'000'007}) {
    CHECK(std::ranges::is_permutation(ranks_at(order, epoch * order.size, order.size), all));
  }
  CHECK(ranks_at({order.size, order.batch_size}, order.size, order.size) == all);
}

TEST_CASE("every batch holds neighbours in length, also across the end of an epoch, and no two are alike") {
  const LengthOrder order{1003, 8, 7};
  std::set<std::set<int64_t>> batches;
  int rises = 0;
  for (int64_t batch = 0; batch < 1003; ++batch) {
    const std::vector<int64_t> ranks = ranks_at(order, batch * 8, 8);
    CHECK(std::ranges::max(ranks) - std::ranges::min(ranks) < 5 * 8);
    batches.emplace(ranks.begin(), ranks.end());
    rises += order.rank_at(batch * 8 + 8) > ranks[0] ? 1 : 0;
  }
  CHECK(batches.size() > 990);
  CHECK(std::abs(rises - 500) < 60);
  CHECK(ranks_at(order, 0, 50) != ranks_at({1003, 8, 8}, 0, 50));
}

TEST_CASE("the order is the one that stored runs were trained in") {
  CHECK(ranks_at({11, 2, 7}, 0, 22) ==
        std::vector<int64_t>{7, 0, 1, 3, 10, 8, 5, 2, 6, 4, 9, 9, 2, 7, 6, 5, 1, 0, 10, 8, 4, 3});
}

TEST_CASE(
    "batches that end with their epoch hold neighbours too, and the incomplete one may hold any sample") {
  const LengthOrder order{.size = 67, .batch_size = 8, .seed = 7, .runs_on = false};
  std::vector<int> times_last(order.size);
  for (int64_t epoch = 0; epoch < 1000; ++epoch) {
    for (int64_t place = 0; place < order.size; place += 8) {
      const auto ranks =
          ranks_at(order, epoch * order.size + place, std::min<int64_t>(8, order.size - place));
      REQUIRE(std::ranges::max(ranks) - std::ranges::min(ranks) < 5 * 8);
    }
    for (const int64_t rank : ranks_at(order, epoch * order.size + 64, 3)) ++times_last[rank];
  }
  // A sample lies in up to 3 of the 65 stretches: 46 times, give or take 7.
  CHECK(std::ranges::min(times_last) > 0);
  CHECK(std::ranges::max(times_last) < 80);
}

TEST_CASE("lengths fall into few buckets, which waste little") {
  std::set<int64_t> buckets;
  for (int64_t rows = 1; rows <= 2048; ++rows) {
    const int64_t length = bucket_length(rows);
    CHECK((length >= rows && length - rows <= std::max<int64_t>(3, rows / 8)));
    CHECK(length >= *buckets.insert(length).first);
    CHECK(length == *buckets.rbegin());
  }
  CHECK(buckets.size() == 56);
}

TEST_CASE("edit distances of textbook pairs") {
  using namespace std::string_literals;
  CHECK(edit_distance("kitten"s, "sitting"s) == 3);
  CHECK(edit_distance("intention"s, "execution"s) == 5);
  CHECK(edit_distance("flaw"s, "lawn"s) == 2);
  CHECK(edit_distance(""s, "abc"s) == 3);
  CHECK(edit_distance("abc"s, ""s) == 3);
}

TEST_CASE("a path turns into words, of letters or of word pieces") {
  const Alphabet alphabet({"_", "l", "_he", "o"}, "_");
  const std::vector<int32_t> ids = alphabet.collapse(std::vector{4, 2, 2, 1, 1, 4, 1, 3, 2, 0, 0, 4, 0});
  CHECK(ids == std::vector{2, 1, 1, 3, 2, 0, 0});
  CHECK(alphabet.trim(ids).size() == 5);
  CHECK(alphabet.words(ids) == std::vector<std::string>{"hello", "he"});
}

TEST_CASE("only a lone word does without the separator") {
  const Alphabet alphabet({"a", "b"}, "|");
  const Lexicon lexicon("|");
  CHECK(alphabet.encode(lexicon.spell("ba")) == std::vector{1, 0});
  CHECK_THROWS_AS(alphabet.encode(lexicon.spell("b a")), InputError);
}

TEST_CASE("the metered share is what was asked for, and 0 is none") {
  const double percent = GENERATE(0.0, 1.0, 30.0, 100.0);
  constexpr int kCount = 40000;
  int chosen = 0;
  for (int id = 0; id < kCount; ++id) chosen += is_metered(std::to_string(id), percent) ? 1 : 0;
  const double share = percent / 100;
  CHECK(std::abs(chosen - kCount * share) <= 4 * std::sqrt(kCount * share * (1 - share)));
}

TEST_CASE("SpecAugment draws every band that Flashlight can, for each sample and within its own length") {
  const SpecAugment augment{.seed = 3, .frequency_width = 3, .time_width = 4, .time_share = 0.3};
  using Bands = std::set<std::pair<int, int>>;
  const auto all_bands = [](int widest, int extent) {
    Bands bands;
    for (int f = 0; f < widest; ++f) {
      for (int start = 0; start <= extent - f - 1; ++start) bands.emplace(start, start + f + 1);
    }
    return bands;
  };
  const auto drawn = [](const auto& draw) {
    Bands bands;
    for (int sample = 0; sample < 2000; ++sample) bands.emplace(draw(sample).begin, draw(sample).end);
    return bands;
  };
  CHECK(drawn([&](int sample) { return augment.frequency_mask(sample, 0, 8); }) == all_bands(3, 8));
  CHECK(drawn([&](int mask) { return augment.frequency_mask(5, mask, 3); }) == all_bands(3, 3));
  CHECK(drawn([&](int sample) { return augment.time_mask(sample, 1, 20); }) == all_bands(4, 20));
  CHECK(drawn([&](int sample) { return augment.time_mask(sample, 1, 9); }) == all_bands(2, 9));
  CHECK(drawn([&](int sample) { return augment.time_mask(sample, 1, 3); }) == Bands{{0, 0}});
}

TEST_CASE("the task metrics name only the samples whose own loss is not finite") {
  const SpeechDataset dataset({{.id = "a", .target = {0}}, {.id = "b", .target = {0}}, {.id = "c"}},
                              {.format = {.alphabet = {{"x"}, "|"}}}, 4, std::nullopt);
  std::vector<uint8_t> payload(dataset.payload_bytes(4));
  std::vector<uint8_t> results(layout_bytes<SpeechResults>(4, 2));
  const MicroResult micro{host_tensor(payload.data(), std::ssize(payload)),
                          host_tensor(results.data(), std::ssize(results)), 4, 2};
  std::ranges::copy(std::vector<int64_t>{2, 1, 0, SpeechBatch::kFiller},
                    lay_out<SpeechBatch>(micro.payload, 4, SpeechBounds{}).samples.as<int64_t>());
  std::ranges::copy(std::vector<float>{NAN, 3, INFINITY, NAN},
                    lay_out<SpeechResults>(micro.results, 4, 2).losses.as<float>());
  TaskMetrics totals = dataset.blank_metrics();
  dataset.count(micro, totals);
  CHECK(totals.bad_samples == std::vector<int64_t>{2, 0});
}

}  // namespace
}  // namespace trainer
