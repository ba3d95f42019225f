// Cases for the operations over flat fp32 buffers: sums, the update, initialisation and casts.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Shape {
  int64_t count;
  Tier tier = Tier::kSmall;
};

constexpr auto kShapes =
    std::to_array<Shape>({{1}, {7}, {1027}, {20011}, {264, Tier::kShifted}, {3000017, Tier::kLarge}});

void sums(Trial& trial, const Shape& shape, Variant variant) {
  Matrix values = trial.random(shape.count, 1, 1, 1);
  values[shape.count - 1] = 300;  // A lost tail shows even in a long sum.
  if (variant.has("infinity")) values[shape.count / 2] = -kInfinity;
  if (variant.has("nan")) values[shape.count - 1] = kNan;
  const Tensor& input = trial.input(values, DType::kF32);
  const Tensor& sum = trial.updated("sum", DType::kF64, Matrix(1, 1, 1000));
  const Tensor& squares = trial.updated("squares", DType::kF64, Matrix(1, 1, 1000));
  trial.check([&](Kernels& kernels) {
    kernels.add_sum(input, sum);
    kernels.add_sum_of_squares(input, squares);
  });
}

// Tiles that are full, ragged, aligned and not, with and without decay, some adjacent and some apart.
std::vector<UpdateTile> awkward_tiles(int64_t count) {
  constexpr std::array<int64_t, 6> kCounts = {128, 5, 1, 862, UpdateTile::kMaxCount, UpdateTile::kMaxCount};
  constexpr std::array<int64_t, 6> kGaps = {0, 2, 1, 25, 3, 5};
  std::vector<UpdateTile> tiles;
  for (int64_t offset = 0; offset < count;) {
    const size_t kind = tiles.size() % kCounts.size();
    const int64_t size = std::min(kCounts.at(kind), count - offset);
    tiles.push_back({offset, static_cast<int32_t>(size), kind % 2 == 0 ? 1.0F : 0.0F});
    offset += size + kGaps.at(kind);
  }
  return tiles;
}

// Every setting is large enough to show in one step.
AdamStep adam_step(Variant variant) {
  return {.beta1 = 0.8F,
          .one_minus_beta1 = 0.2F,
          .beta2 = 0.9F,
          .one_minus_beta2 = 0.1F,
          .epsilon = 0.05F,
          .step_size = 0.3F,
          .inverse_root_bias2 = 1.5F,
          .l2_decay = variant.has("l2") ? 0.2F : 0.0F,
          .decoupled_decay = variant.has("decoupled") ? 0.1F : 0.0F,
          .inverse_loss_scale = 1.0F / 64,
          .clip_norm = variant.has("clip") ? 2.0F : 0.0F};
}

void adam_update(Trial& trial, const Shape& shape, Variant variant) {
  const AdamStep settings = adam_step(variant);
  const std::vector<UpdateTile> records = awkward_tiles(shape.count);
  const Matrix random_gradients = trial.random(shape.count, 1, 64);
  Matrix gradient_values(shape.count, 1, kNan);  // Spoils whatever is updated outside the tiles.
  for (const UpdateTile& tile : records) {
    std::copy_n(&random_gradients[tile.offset], tile.count, &gradient_values[tile.offset]);
  }
  Matrix total_values(2, 1, variant.has("under") ? 64 * 64 : 200 * 200);
  if (variant.has("nan-loss")) total_values[0] = kNan;
  if (variant.has("infinite-norm")) total_values[1] = kInfinity;
  const Accuracy accuracy = variant.has("C2") ? Accuracy::kExact : Accuracy::kRoundedOnce;

  const Tensor& step = trial.input_records(host_tensor(&settings, 1));
  const Tensor& totals = trial.input(total_values, DType::kF64);
  const Tensor& tiles = trial.input_records(host_tensor(records.data(), std::ssize(records)));
  const Tensor& gradients = trial.input(gradient_values, DType::kF32);
  const Tensor& master = trial.updated("master_weights", DType::kF32, trial.random(shape.count), accuracy);
  const Tensor& first = trial.updated("first_moment", DType::kF32, trial.random(shape.count), accuracy);
  const Tensor& second =
      trial.updated("second_moment", DType::kF32, trial.random(shape.count, 1, 0.5, 1), accuracy);
  const Tensor& weights =
      trial.precision() == DType::kF32
          ? kAbsent
          : trial.updated("weights", trial.precision(), trial.random(shape.count), accuracy);
  trial.check([&](Kernels& kernels) {
    kernels.adam_update({step, totals, tiles, gradients, master, first, second, weights});
  });
}

void fill_normal(Trial& trial, const Shape& shape, Variant variant) {
  const bool constant = variant.has("constant");
  const Tensor& output = trial.output("output", DType::kF32, shape.count, 1,
                                      constant ? Accuracy::kExact : Accuracy::kRoundedOnce);
  trial.check([&](Kernels& kernels) {
    kernels.fill_normal(output, 0.25F, constant ? 0.0F : 1.5F, {.seed = 0xfedcba987654321}, 0xabcdef0123456);
  });
}

void cast(Trial& trial, const Shape& shape, Variant /*variant*/) {
  // Ties in bf16 and in fp16, the edge of fp16's range, its subnormals, and values that are not finite.
  constexpr std::array kEdges = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65519.0,    65520.0,
                                 0x1p-25,    0x3p-25,    3.4e38,      kInfinity,   -kInfinity, kNan};
  Matrix values = trial.random(shape.count);
  std::copy_n(kEdges.begin(), std::min(std::ssize(kEdges), shape.count), values.values.begin());
  const Tensor& input = trial.input(values, DType::kF32);
  const Tensor& output = trial.output("output", trial.precision(), shape.count, 1, Accuracy::kExact);
  trial.check([&](Kernels& kernels) { kernels.cast(input, output); });
}

}  // namespace

void add_update_cases(std::vector<Case>& table, DType precision) {
  for (const Shape& shape : kShapes) {
    // Flat buffers are not bound by the limits.
    const CaseGroup group{table, fmt::format("n={}", shape.count), limits_without_attention(precision, 1, 1),
                          shape.tier};
    group.add("add_sum add_sum_of_squares", {"", "infinity", "nan"}, at_shape(sums, shape));
    group.add("adam_update", {"decoupled clip", "l2", "under-clip", "C2 nan-loss", "C2 infinite-norm clip"},
              at_shape(adam_update, shape));
    group.add("fill_normal", {"", "constant"}, at_shape(fill_normal, shape));
    group.add("cast", {""}, at_shape(cast, shape));
  }
}

}  // namespace trainer::selftest
