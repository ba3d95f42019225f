// Cases for the operations over flat buffers that are no part of a rule: sums, initial values, conversions
// and moves.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "core/update/kernels.h"
#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr int64_t kMatrixColumns = 50;

struct UpdateShape {
  int64_t count;
  Tier tier = Tier::kSmall;
};

constexpr auto kUpdateShapes =
    std::to_array<UpdateShape>({{1}, {7}, {1027}, {20011}, {264, Tier::kShifted}, {3000017, Tier::kLarge}});

void sums(KernelCheck& check, const UpdateShape& shape, Variant variant) {
  const int64_t runs = variant.has("runs") ? 3 : 1;
  Matrix values = check.random(runs * shape.count, 1, 1, 1);
  // A large last value exposes a kernel that drops the tail, even in a long sum.
  values[shape.count - 1] = 300;
  if (variant.has("infinity")) values[shape.count / 2] = -kInfinity;
  if (variant.has("nan")) values[shape.count - 1] = kNan;
  const Tensor& input = check.input(values, DType::kF32);
  const Tensor& sum = check.updated("sum", DType::kF64, Matrix(runs, 1, 1000));
  check.check([&](Kernels& kernels) { kernels.add_sum(input, sum); });
}

// The region is columns 5 to 41 of 50, or else all the columns, depending on the variant.
Region region_of(const UpdateShape& shape, Variant variant) {
  return variant.has("window") ? Region{3, shape.count, 5, 37} : Region{3, shape.count, 0, kMatrixColumns};
}

void fill_normal(KernelCheck& check, const UpdateShape& shape, Variant variant) {
  const bool constant = variant.has("constant");
  const Tensor& output = check.output("output", DType::kF32, shape.count, 1,
                                      constant ? Accuracy::kExact : Accuracy::kRoundedOnce);
  check.check_updates([&](UpdateKernels& kernels) {
    kernels.fill_normal({output,
                         region_of(shape, variant),
                         kMatrixColumns,
                         0.25F,
                         constant ? 0.0F : 1.5F,
                         {.seed = 0xfedcba987654321},
                         0xabcdef0123456});
  });
}

void cast(KernelCheck& check, const UpdateShape& shape, Variant /*variant*/) {
  // Ties in bf16 and in fp16, the edge of fp16's range, its subnormals, and values that are not finite.
  constexpr std::array kEdges = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65519.0,    65520.0,
                                 0x1p-25,    0x3p-25,    3.4e38,      kInfinity,   -kInfinity, kNan};
  Matrix values = check.random(shape.count);
  std::copy_n(kEdges.begin(), std::min(std::ssize(kEdges), shape.count), values.values.begin());
  const Tensor& input = check.input(values, DType::kF32);
  const Tensor& output = check.output("output", check.precision(), shape.count, 1, Accuracy::kExact);
  check.check_updates([&](UpdateKernels& kernels) { kernels.convert({input, output}); });
}

void accumulate(KernelCheck& check, const UpdateShape& shape, Variant variant) {
  const bool widens = variant.has("widen");
  const Tensor& input = check.input(check.random(shape.count), widens ? check.precision() : DType::kF32);
  const Tensor& output =
      check.updated("output", widens ? DType::kF32 : check.precision(), check.random(shape.count));
  check.check_updates([&](UpdateKernels& kernels) { kernels.convert({input, output, /*add=*/true}); });
}

// Two matrices are copied. The first one's moves allow wide accesses, unless they cover a window of columns.
void copy_regions(KernelCheck& check, const UpdateShape& shape, Variant variant) {
  const Region region = region_of(shape, variant);
  const int64_t size = ceil_div(region.first + region.count, region.columns) * kMatrixColumns;
  std::vector<RegionMove> list;
  for (const auto& [part, whole] : {std::pair<int64_t, int64_t>{0, 1}, {shape.count + 2, size + 2}}) {
    for (int64_t done = 0; done < region.count; done += RegionMove::kMaxCount) {
      const int64_t count = std::min(RegionMove::kMaxCount, region.count - done);
      list.push_back(
          {{region.first + done, count, region.column, region.columns}, part + done, whole, kMatrixColumns});
    }
  }
  const Tensor& moves = check.input_records(host_tensor(list.data(), std::ssize(list)));
  const Tensor& parts =
      check.updated("parts", DType::kF32, check.random(2 * shape.count + 2), Accuracy::kExact);
  const Tensor& wholes =
      check.updated("wholes", check.precision(), check.random(2 * size + 2), Accuracy::kExact);
  check.check_updates(
      [&](UpdateKernels& kernels) { kernels.copy_regions({moves, parts, wholes, !variant.has("back")}); });
}

}  // namespace

void add_update_cases(std::vector<Case>& table, DType precision) {
  for (const UpdateShape& shape : kUpdateShapes) {
    // Flat buffers are not bound by the limits.
    const CaseGroup group{table, fmt::format("n={}", shape.count), limits_without_attention(precision, 1, 1),
                          shape.tier};
    group.add("add_sum", {"", "infinity", "nan", "runs"}, at_shape(sums, shape));
    group.add("fill_normal", {"", "window", "constant"}, at_shape(fill_normal, shape));
    group.add("convert", {""}, at_shape(cast, shape));
    group.add("convert", {"add", "add widen"}, at_shape(accumulate, shape));
    group.add("copy_regions", {"window", "window back", "", "back"}, at_shape(copy_regions, shape));
  }
}

}  // namespace trainer::selftest
