// The CPU's kernels against the fp64 reference, on each instruction set and with several thread counts.
#include <hwy/targets.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_adapters.hpp>
#include <cmath>
#include <future>
#include <limits>
#include <vector>

#include "core/arena.h"
#include "core/kernels.h"
#include "cpu/backend.h"
#include "trainer/selftest/reference.h"
#include "trainer/selftest/selftest.h"

namespace trainer::cpu {
namespace {

// Repeats its test for each instruction set that this processor has, and makes Highway choose that one.
class InstructionSetScope : public Immovable {
 public:
  InstructionSetScope() {
    const auto supported = [](int64_t target) { return (hwy::SupportedTargets() & target) != 0; };
    target_ = GENERATE_COPY(filter(supported, values<int64_t>({HWY_SSE2, HWY_AVX2, HWY_AVX3})));
    hwy::SetSupportedTargetsForTest(target_);
  }
  ~InstructionSetScope() override { hwy::SetSupportedTargetsForTest(0); }

  std::string name() const { return target_ == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target_); }

 private:
  int64_t target_;
};

std::vector<selftest::Outcome> run_cases(int threads, const selftest::Options& options) {
  std::vector<selftest::Outcome> outcomes;
  selftest::check_kernels(*open_device(threads), *selftest::open_reference_device(), options,
                          [&](const selftest::Outcome& outcome) { outcomes.push_back(outcome); });
  return outcomes;
}

void check_all_passed(const std::vector<selftest::Outcome>& outcomes) {
  REQUIRE_FALSE(outcomes.empty());
  for (const selftest::Outcome& outcome : outcomes) {
    INFO(outcome.name << ": " << outcome.detail);
    CHECK(outcome.passed);
  }
}

TEST_CASE("kernels match the reference on each instruction set") {
  const InstructionSetScope scope;
  const int threads = GENERATE(1, 3);
  CAPTURE(scope.name(), threads);
  REQUIRE(open_device(threads)->info().name.find(scope.name()) != std::string::npos);
  check_all_passed(run_cases(threads, {.quick = true}));
}

TEST_CASE("matmuls that span several tiles each way match the reference") {
  check_all_passed(run_cases(3, {.filter = "bf16 N=333 in=1001"}));
}

// The weight is small enough for the blocked matmul to take every pass, short of AVX-512. Four threads cut
// the outputs both ways, and no side is a whole number of tiles or blocks.
TEST_CASE("fp32 matmuls of several blocks each way match the reference") {
  const InstructionSetScope scope;
  const int threads = GENERATE(1, 4);
  CAPTURE(scope.name(), threads);
  check_all_passed(run_cases(threads, {.filter = "fp32 N=521 in=331"}));
}

// Loss scaling needs infinities and NaNs to propagate, and Highway's exponential, maximum and emulated fp16
// all drop such values.
TEST_CASE("an infinity or NaN survives the activation, attention and the loss") {
  const InstructionSetScope scope;
  const DType precision = GENERATE(DType::kF32, DType::kBF16, DType::kF16);
  const float bad = GENERATE(std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN());
  CAPTURE(scope.name(), name_of(precision), bad);
  constexpr AttentionShape kShape{.batch = 1, .length = 1, .heads = 1, .kv_heads = 1, .head_size = 7};
  const int64_t width = kShape.qkv_width();
  const KernelLimits limits{precision, 1, width, kShape};
  const auto device = open_device(1);
  const auto stream = device->create_stream(StreamRole::kCompute);
  const Buffer workspace = device->allocate(device->workspace_bytes(limits), MemoryKind::kDevice);
  const auto kernels = device->create_kernels(*stream, workspace.bytes(), limits);

  std::vector<float> values(width, 1.0F);
  values[0] = bad;
  const Buffer memory = device->allocate(kMebibyte, MemoryKind::kDevice);
  Arena arena(memory.bytes());
  const Tensor input = arena.take(precision, 1, width);
  const Tensor output = arena.take(precision, 1, width);
  const Tensor statistic = arena.take(DType::kF32, 1);
  convert(values.data(), DType::kF32, input.data, precision, width);
  const auto starts_finite = [](const Tensor& tensor) {
    float first = 0;
    convert(tensor.data, tensor.dtype, &first, DType::kF32, 1);
    return std::isfinite(first);
  };

  for (const Activation kind : {Activation::kGelu, Activation::kReluSquared, Activation::kSwiGlu,
                                Activation::kGeGlu, Activation::kGeluErf}) {
    stream->zero(output);
    const Tensor row = input.reshape(1, 14);
    if (is_gated(kind)) {
      kernels->gate_forward({kind, {row, 0, 7}, {row, 7, 7}}, output.reshape(1, 7));
    } else {
      kernels->activation_forward(kind, row, output.reshape(1, 14));
    }
    CHECK_FALSE(starts_finite(output));
  }

  stream->zero(output);
  kernels->attention_forward({kShape, input, {}, output.reshape(1, kShape.head_size), statistic});
  CHECK_FALSE(starts_finite(output));

  stream->zero(statistic);
  const int32_t target = 1;
  kernels->cross_entropy({input, width, host_tensor(&target, 1), {}, statistic});
  CHECK_FALSE(starts_finite(statistic));
}

TEST_CASE("two devices work at once in one process") {
  auto other = std::async(std::launch::async, [] { return run_cases(2, {.quick = true}); });
  check_all_passed(run_cases(3, {.quick = true}));
  check_all_passed(other.get());
}

TEST_CASE("kernels match the reference on large shapes, and past 2^31 elements", "[.long]") {
  check_all_passed(run_cases(3, {.huge = true}));
}

}  // namespace
}  // namespace trainer::cpu
