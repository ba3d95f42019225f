#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "core/kernels.h"
#include "cpu/backend.h"
#include "trainer/data/batch_loader.h"
#include "trainer/data/text_batch.h"
#include "trainer/data/text_dataset.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;
using Tokens = std::vector<int32_t>;

// Writes `values` from element `offset` on, leaving a hole before them.
template <typename T>
std::string write_file(const std::string& name, const std::vector<T>& values, int64_t offset = 0) {
  std::string path = (std::filesystem::path(std::getenv("TEST_TMPDIR")) / name).string();
  std::ofstream file(path, std::ios::binary);
  file.seekp(offset * int64_t{sizeof(T)});
  file.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * int64_t{sizeof(T)});
  return path;
}

TextDataset dataset_of(const std::vector<Source>& sources, int64_t length, int64_t vocab_size) {
  std::vector<OpenSource> opened;
  opened.reserve(sources.size());
  for (const Source& source : sources)
    opened.push_back({source, {{std::make_shared<TokenFile>(source.path, source.format)}}});
  return {opened, {}, {length, vocab_size}};
}

Tokens values_of(const Tensor& tensor) {
  return {tensor.as<int32_t>(), tensor.as<int32_t>() + tensor.size()};
}

struct Packed {
  Tokens tokens;
  Tokens targets;
  Tokens rows_by_token;
  Tokens document_starts;
};

Packed pack(const Dataset& dataset, const std::vector<int64_t>& samples, int64_t micro_size, int64_t length) {
  const Buffer payload =
      cpu::open_device(1)->allocate(dataset.payload_bytes(micro_size), MemoryKind::kPinnedHost);
  dataset.pack(samples, micro_size, payload.bytes());
  const auto batch = lay_out<TextBatch>(payload.bytes(), micro_size, length);
  return {values_of(batch.tokens), values_of(batch.targets), values_of(batch.rows_by_token),
          values_of(batch.document_starts)};
}

TEST_CASE("samples share their end tokens, stay within one file, and are followed by unscored rows") {
  const TextDataset dataset =
      dataset_of({{write_file<uint16_t>("first.bin", {9, 8, 7, 6, 5, 4}), TokenFormat::kUint16},
                  {write_file<uint16_t>("short.bin", {1, 1}), TokenFormat::kUint16},
                  {write_file<uint32_t>("last.bin", {7, 2, 3}), TokenFormat::kUint32}},
                 2, 10);
  REQUIRE(dataset.size() == 3);
  const Packed packed = pack(dataset, {1, 2, 0}, 4, 2);
  CHECK(packed.tokens == Tokens{7, 6, 7, 2, 9, 8, 0, 0});
  CHECK(packed.targets == Tokens{6, 5, 2, 3, 8, 7, -1, -1});
  CHECK(packed.rows_by_token == Tokens{6, 7, 3, 1, 0, 2, 5, 4});
}

TEST_CASE("ids 65535 and 65536 survive an llm.c shard and a headerless file") {
  std::vector<uint32_t> shard(256);
  shard[0] = 20240801;
  shard[1] = 7;
  shard[2] = 3;
  shard.insert(shard.end(), {65535, 65536, 65535});
  const Source source =
      GENERATE_COPY(Source{write_file("shard.bin", shard)},
                    Source{write_file<uint32_t>("bare.bin", {65535, 65536, 65535}), TokenFormat::kUint32});
  CHECK(pack(dataset_of({source}, 2, 65537), {0}, 1, 2).targets == Tokens{65536, 65535});
  CHECK_THROWS_WITH(pack(dataset_of({source}, 2, 65536), {0}, 1, 2),
                    ContainsSubstring("token 65536 at offset 1 "));
}

TEST_CASE("a sparse file is read past 2^32 tokens") {
  constexpr int64_t kStart = (int64_t{1} << 32) + 4;
  const std::string path = write_file<uint16_t>("sparse.bin", {11, 12, 13, 14, 15}, kStart);
  const TextDataset dataset = dataset_of({{path, TokenFormat::kUint16}}, 4, 16);
  REQUIRE(dataset.size() == kStart / 4 + 1);
  CHECK(pack(dataset, {kStart / 4}, 1, 4).targets == Tokens{12, 13, 14, 15});
  CHECK_THROWS_WITH(pack(dataset_of({{path, TokenFormat::kUint16}}, 4, 15), {kStart / 4}, 1, 4),
                    ContainsSubstring("token 15 at offset 4,294,967,304"));
  std::filesystem::remove(path);
}

std::vector<int64_t> epoch_of(const SampleOrder& order, int64_t epoch) {
  std::vector<int64_t> samples(order.size);
  for (int64_t i = 0; i < order.size; ++i) samples[i] = order.sample_at(epoch * order.size + i);
  return samples;
}

TEST_CASE("every epoch is a permutation of its own") {
  const int64_t size = GENERATE(1, 2, 17, 64, 65, 1009);
  std::vector<int64_t> in_order(size);
  std::iota(in_order.begin(), in_order.end(), 0);
  CHECK(epoch_of({size, false, 1}, 3) == in_order);

  std::set<std::vector<int64_t>> seen = {in_order};
  for (const auto& [seed, epoch] : {std::pair{1U, 0L}, {1U, 1L}, {2U, 0L}, {1U, 1'000'000'000L}}) {
    const std::vector<int64_t> samples = epoch_of({size, true, seed}, epoch);
    CHECK(std::ranges::is_permutation(samples, in_order));
    seen.insert(samples);
  }
  if (size > 2) CHECK(seen.size() == 5);
}

TEST_CASE("each token is told where its document starts, and no target crosses a boundary") {
  const Source source{write_file<uint16_t>("ended.bin", {1, 9, 9, 2, 3, 9, 4}), TokenFormat::kUint16};
  const TextDataset dataset({{source, {{std::make_shared<TokenFile>(source.path, source.format)}}}}, {},
                            {.length = 6, .vocab_size = 10, .isolate = true, .delimiter = 9});
  const Packed packed = pack(dataset, {0}, 2, 6);
  CHECK(packed.targets == Tokens{9, -1, -1, 3, 9, -1, -1, -1, -1, -1, -1, -1});
  CHECK(packed.document_starts == Tokens{0, 0, 2, 3, 3, 3, 0, 0, 0, 0, 0, 0});
  CHECK(dataset.scored_targets(0) == 3);
}

TEST_CASE("interleaving keeps to the weights, and counts any source's draws at any position") {
  const std::vector<double> weights = {0.3, 0, 2, 0.001, 0.699};
  const Interleaving interleaving(weights);
  const int64_t start = GENERATE(0, 1'000'000'000, 1'000'000'000'000);
  std::vector<int64_t> counts(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) counts[i] = interleaving.count_before(start, i);
  for (int64_t position = start; position < start + 5000; ++position) {
    const auto [source, number] = interleaving.at(position);
    REQUIRE(number == counts[source]++);
    REQUIRE(std::abs(static_cast<double>(number) - static_cast<double>(position) * weights[source] / 3) < 2);
  }
}

TEST_CASE("however weights and sources change between resumes, no source repeats or loses a sample") {
  const std::optional<uint64_t> seed = GENERATE(std::optional<uint64_t>(), std::optional<uint64_t>(7));
  std::mt19937 dice(GENERATE(range(0, 20)));
  const std::array<int64_t, 3> sizes = {5, 12, 31};
  std::array<std::vector<int64_t>, 3> taken;
  Cursors cursors;
  int64_t position = 0;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const bool weighted = dice() % 2 == 0;
    std::vector<Mixture::Component> sources;
    std::vector<std::pair<size_t, int64_t>> owners;
    for (size_t i = 0, count = 1 + dice() % 3, first = dice(); i < count; ++i) {
      const size_t source = (first + i) % 3;  // It may also have moved.
      sources.push_back({std::to_string(dice() % 2 * 10 + source), {source}, sizes.at(source)});
      if (weighted) sources.back().weight = 1 + dice() % 4;
      for (int64_t sample = 0; sample < sizes.at(source); ++sample) owners.emplace_back(source, sample);
    }
    Mixture mixture(sources, seed);
    if (attempt > 0) mixture.resume_at(position, cursors);
    for (const int64_t end = position + 1 + static_cast<int64_t>(dice() % 60); position < end; ++position) {
      const auto [source, sample] = owners.at(mixture.sample_at(position));
      taken.at(source).push_back(sample);
    }
    mixture.sample_at(position + 9);  // As a prefetch does.
    cursors = mixture.cursors_at(position);
  }
  for (size_t source = 0; source < 3; ++source) {
    std::set<int64_t> epoch;
    for (const int64_t sample : taken.at(source)) {
      REQUIRE(epoch.insert(sample).second);
      if (std::ssize(epoch) == sizes.at(source)) epoch.clear();
    }
  }
}

TEST_CASE("sources without weights keep one order of all their samples, with or without saved cursors") {
  Mixture mixture({{"a", {1}, 5}, {"b", {2}, 12}}, 7);
  mixture.resume_at(20, GENERATE(false, true) ? mixture.cursors_at(20) : Cursors{});
  for (int64_t position = 20; position < 60; ++position) {
    REQUIRE(mixture.sample_at(position) == SampleOrder{17, true, 7}.sample_at(position));
  }
}

TEST_CASE("the ranks' micro-batches hold each sample of a short global batch once, prefetched or not") {
  std::vector<uint16_t> counting(12);
  std::iota(counting.begin(), counting.end(), 0);
  const TextDataset dataset =
      dataset_of({{write_file("counting.bin", counting), TokenFormat::kUint16}}, 1, 12);
  const auto device = cpu::open_device(1);
  const bool prefetched = GENERATE(false, true);

  Tokens targets;
  for (int rank = 0; rank < 3; ++rank) {
    const BatchGeometry geometry{8, 2, dataset.payload_bytes(2), rank, 3};
    BatchLoader loader(*device, geometry);
    loader.load({&dataset, prefetched ? 0 : 3, 15});
    const Batch batch = loader.load({&dataset, 8, 15});
    CHECK(batch.scored_targets == 7);
    REQUIRE(batch.micro_batches == 2);
    for (int64_t index = 0; index < 2; ++index) {
      const MicroBatch micro = MicroBatch::at(batch.bytes, index, geometry);
      const Tokens rows = values_of(lay_out<TextBatch>(micro.payload, 2, 1).targets);
      for (size_t row = 0; row < rows.size() && rows[row] != kUnscored; ++row) {
        CHECK(micro.positions.as<int64_t>()[row] == 8 + std::ssize(targets));
        targets.push_back(rows[row]);
      }
    }
  }
  CHECK(targets == Tokens{9, 10, 11, 1, 2, 3, 4});
}

TEST_CASE("batches are counted and found as a walk over every position finds them") {
  const Epochs epochs{7, GENERATE(as<std::optional<int64_t>>{}, std::nullopt, 1, 5, 6, 7)};
  const int64_t batch_size = GENERATE(1, 3, 7, 10);
  for (int64_t first = 0; first < 15; ++first) {
    std::vector<int64_t> starts;
    int64_t room = 0;
    for (int64_t position = first; position < 40; ++position) {
      REQUIRE(epochs.batches_between(first, position, batch_size) == std::ssize(starts));
      if (epochs.taken && position % 7 == 0) room = 0;
      if (position % 7 >= epochs.taken.value_or(7) || room-- > 0) continue;
      REQUIRE(epochs.start_of_batch(first, std::ssize(starts), batch_size) == position);
      starts.push_back(position);
      room = batch_size - 1;
    }
  }
}

TEST_CASE("files are shared by their contents, whatever their paths") {
  const std::vector<Fingerprint> train = {{"a", 5, "aa"}, {"b", 7, "bb"}};
  const std::vector<Fingerprint> val = {
      {"a", 5, "edited"}, {"copy", 7, "bb"}, {"longer", 6, "aa"}, {"a", 5, "aa"}};
  CHECK(shared_files(val, train) == std::vector{val[1], val[3]});
  CHECK(shared_files(val, {}).empty());
}

}  // namespace
}  // namespace trainer
