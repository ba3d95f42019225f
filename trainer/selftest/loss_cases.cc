// Cases for cross-entropy.
#include <fmt/format.h>

#include <array>

#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

struct LossShape {
  int64_t rows;
  int64_t vocab_size;
  int64_t padded;
  Tier tier = Tier::kSmall;
};

constexpr auto kLossShapes = std::to_array<LossShape>({
    {1, 1, 1},
    {7, 13, 13},
    {5, 3, 64},
    {9, 256, 256},
    {4, 4099, 4100},
    {3, 50257, 50304},
    {4, 61, 64, Tier::kShifted},
    {67, 50257, 50304, Tier::kLarge},
    {9, 151665, 151936, Tier::kLarge},  // A row does not fit a GPU's shared memory.
    {66000, 65, 72, Tier::kLarge},
});

constexpr double kGradientScale = 3.5;

Matrix with_padding(Matrix logits, int64_t vocab_size) {
  for (int64_t row = 0; row < logits.rows; ++row) {
    // This padding value would swamp the softmax if the kernel included it.
    for (int64_t col = vocab_size; col < logits.cols; ++col) logits(row, col) = 30000;
  }
  return logits;
}

float softcap(Variant variant) { return variant.has("softcap") ? 4 : 0; }

const Tensor& row_weights(KernelCheck& check, const LossShape& shape, Variant variant) {
  return variant.has("weights") ? check.input(check.random(shape.rows), DType::kF32) : kAbsent;
}

void cross_entropy(KernelCheck& check, const LossShape& shape, Variant variant) {
  double deviation = 2;
  double mean = 0;
  if (variant.has("large")) mean = 90;       // exp overflows.
  if (variant.has("negative")) mean = -110;  // exp underflows.
  if (variant.has("extreme")) deviation = 1e4;
  const Matrix values =
      with_padding(check.random(shape.rows, shape.padded, deviation, mean), shape.vocab_size);
  Matrix ids = random_ids(check, shape.rows, 1, shape.vocab_size);
  ids[0] = static_cast<double>(shape.vocab_size - 1);
  for (int64_t row = 1; row < shape.rows; row += 3) ids[row] = kUnscored;

  const bool gradient = variant.has("gradient");
  const Tensor& logits = gradient ? check.updated("logits", check.precision(), values) : check.input(values);
  const Tensor& targets = check.input(ids, DType::kI32);
  const Tensor& scale = gradient ? check.input(Matrix(1, 1, kGradientScale), DType::kF32) : kAbsent;
  const Tensor& losses = check.output("losses", DType::kF32, shape.rows, 1);
  const Tensor& weights = row_weights(check, shape, variant);
  check.check([&](Kernels& kernels) {
    kernels.cross_entropy({logits, shape.vocab_size, targets, scale, losses, softcap(variant), 0, weights});
  });
}

// The vocabulary is split into three shards: a full one, one with the shape's padding, and one of all
// padding.
void sharded_cross_entropy(KernelCheck& check, const LossShape& shape, Variant variant) {
  const std::array<int64_t, 3> columns = {shape.padded, shape.vocab_size, 0};
  const bool gradient = variant.has("gradient");
  Matrix ids = random_ids(check, shape.rows, 1, shape.padded + shape.vocab_size);
  ids[0] = static_cast<double>(shape.padded);
  for (int64_t row = 1; row < shape.rows; row += 3) ids[row] = kUnscored;
  const Tensor& targets = check.input(ids, DType::kI32);
  const Tensor& scale = gradient ? check.input(Matrix(1, 1, kGradientScale), DType::kF32) : kAbsent;
  std::array<const Tensor*, columns.size()> logits{};
  std::array<const Tensor*, columns.size()> losses{};
  for (size_t shard = 0; shard < columns.size(); ++shard) {
    const Matrix values = with_padding(
        check.random(shape.rows, shape.padded, 2, variant.has("large") ? 90 : 0), columns[shard]);
    logits[shard] = gradient ? &check.updated(fmt::format("logits {}", shard), check.precision(), values)
                             : &check.input(values);
    losses[shard] = &check.output(fmt::format("losses {}", shard), DType::kF32, shape.rows, 1);
  }
  const Tensor& weights = row_weights(check, shape, variant);
  // The statistics include the lowest float, which loosens their error bound, so it is the losses and
  // gradients that really test them.
  const Tensor& statistics =
      check.output("statistics", DType::kF32, std::ssize(columns) * shape.rows, kShardStatistics);
  check.check([&](Kernels& kernels) {
    const auto args = [&](int64_t shard) {
      return CrossEntropy{*logits[shard],   columns[shard],       targets, scale, *losses[shard],
                          softcap(variant), shard * shape.padded, weights};
    };
    for (int64_t shard = 0; shard < std::ssize(columns); ++shard) {
      kernels.shard_statistics(args(shard), statistics.slice_rows(shard * shape.rows, shape.rows));
    }
    for (int64_t shard = 0; shard < std::ssize(columns); ++shard)
      kernels.sharded_cross_entropy(args(shard), statistics);
  });
}

// The huge case repeats these rows. Their count is odd, so an offset that wraps lands out of step.
constexpr LossShape kRepeatedRows{7, 50257, 50304};

// The results for the first and the last period of rows.
struct Ends {
  std::array<Matrix, 2> logits;
  std::array<Matrix, 2> losses;
};

Ends run_periods(KernelHarness& harness, int64_t periods) {
  const int64_t rows = periods * kRepeatedRows.rows;
  harness.prepare(limits_without_attention(DType::kBF16, rows, 1));
  std::vector<Buffer> buffers;
  const auto repeated = [&](const Matrix& period, DType dtype, int64_t count) {
    const Bytes bytes = encode(period, dtype);
    buffers.push_back(harness.device().allocate(count * std::ssize(bytes), MemoryKind::kDevice));
    const Tensor tensor = buffers.back().view(dtype, count * period.rows, period.cols);
    harness.fill(tensor, bytes);
    return tensor;
  };
  Matrix targets(kRepeatedRows.rows, 1);
  targets.values = {50256, 0, kUnscored, 17, 31000, 4095, 50000};
  const Matrix logits =
      with_padding(random_matrix(1, kRepeatedRows.rows, kRepeatedRows.padded, 2), kRepeatedRows.vocab_size);
  const CrossEntropy args{repeated(logits, DType::kBF16, periods), kRepeatedRows.vocab_size,
                          repeated(targets, DType::kI32, periods),
                          repeated(Matrix(1, 1, kGradientScale), DType::kF32, 1),
                          repeated(Matrix(1, 1, -1), DType::kF32, rows)};
  harness.kernels().cross_entropy(args);

  const auto read = [&](const Tensor& tensor, int64_t period) {
    const Tensor part = tensor.slice_rows(period * kRepeatedRows.rows, kRepeatedRows.rows);
    return decode(harness.download(part), part);
  };
  return {{read(args.logits, 0), read(args.logits, periods - 1)},
          {read(args.losses, 0), read(args.losses, periods - 1)}};
}

}  // namespace

void add_loss_cases(std::vector<Case>& table, DType precision) {
  for (const LossShape& shape : kLossShapes) {
    const CaseGroup group{table, fmt::format("N={} V={}/{}", shape.rows, shape.vocab_size, shape.padded),
                          limits_without_attention(precision, shape.rows, 1), shape.tier};
    group.add("cross_entropy",
              {"gradient", "gradient large", "negative", "extreme", "", "gradient softcap", "softcap extreme",
               "gradient weights"},
              at_shape(cross_entropy, shape));
    group.add("sharded_cross_entropy", {"gradient softcap", "gradient large", "", "gradient weights"},
              at_shape(sharded_cross_entropy, shape));
  }
}

Comparison check_huge_cross_entropy(KernelHarness& tested, KernelHarness& oracle) {
  const Ends expected = run_periods(oracle, 1);
  const Ends actual =
      run_periods(tested, ceil_div(int64_t{1} << 31, kRepeatedRows.rows * kRepeatedRows.padded) + 1);
  Comparison all{true, ""};
  for (const int end : {0, 1}) {
    const char* name = end == 0 ? "first" : "last";
    all.include(fmt::format("{} logits", name),
                compare(actual.logits.at(end), expected.logits[0],
                        {Accuracy::kRoundedOnce, DType::kBF16, DType::kBF16}));
    all.include(fmt::format("{} losses", name), compare(actual.losses.at(end), expected.losses[0],
                                                        {Accuracy::kRoundedOnce, DType::kF32, DType::kBF16}));
  }
  return all;
}

}  // namespace trainer::selftest
