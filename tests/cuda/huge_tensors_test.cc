// Kernels on tensors of more than 2^31 elements. The memory is sparse, and only a grid's last blocks run.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <vector>

#include "tests/cuda_sim/intrinsics.h"
// The trainer's headers must follow intrinsics.h, whose host versions of CUDA's built-ins they need.
#include "core/update/kernels.h"
#include "cuda/backend.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"
#include "cuda/stream.h"
#include "tests/cuda_sim/simulator.h"
#include "trainer/selftest/compare.h"
#include "trainer/selftest/kernel_harness.h"
#include "trainer/selftest/reference.h"

namespace trainer::cuda {
namespace {

using selftest::Matrix;

constexpr int64_t kWidth = 1024;
constexpr int64_t kTailRows = 16;
constexpr int64_t kHugeRows = (int64_t{1} << 31) / kWidth + 8 * kTailRows;

// Tensors of which only the last rows are given values, and only the very last is read.
class Tails {
 public:
  Tails(Device& device, int64_t rows) : harness(device), rows_(rows) {
    harness.prepare(selftest::limits_without_attention(DType::kBF16, kTailRows, 2 * kWidth));
  }

  Tensor rows_of(int64_t width, DType dtype = DType::kBF16) {
    return with_tail(selftest::random_matrix(buffers_.size(), kTailRows, width), rows_, dtype);
  }
  Tensor whole(int64_t rows, int64_t width, DType dtype = DType::kBF16) {
    return with_tail(selftest::random_matrix(buffers_.size(), rows, width), rows, dtype);
  }
  Tensor ids(int id) { return with_tail(Matrix(kTailRows, 1, id), rows_, DType::kI32); }

  Matrix last_row(const Tensor& tensor) {
    const Tensor row = tensor.slice_rows(tensor.rows - 1, 1);
    return selftest::decode(harness.download(row), row);
  }

  selftest::KernelHarness harness;

 private:
  Tensor with_tail(const Matrix& tail, int64_t rows, DType dtype) {
    buffers_.push_back(harness.device().allocate(rows * tail.cols * size_of(dtype), MemoryKind::kDevice));
    const Tensor tensor = buffers_.back().view(dtype, rows, tail.cols);
    harness.fill(tensor.slice_rows(rows - tail.rows, tail.rows), selftest::encode(tail, dtype));
    return tensor;
  }

  int64_t rows_;
  std::vector<Buffer> buffers_;
};

// Each runs a kernel whose rows do not depend on one another, and returns its output.
using Operation = Tensor (*)(Tails&);

Tensor gelu(Tails& tails) {
  const Tensor output = tails.rows_of(kWidth);
  tails.harness.kernels().activation_forward(Activation::kGelu, tails.rows_of(kWidth), output);
  return output;
}

Tensor swiglu(Tails& tails) {
  const Tensor output = tails.rows_of(kWidth);
  const Tensor input = tails.rows_of(2 * kWidth);
  tails.harness.kernels().gate_forward({Activation::kSwiGlu, {input, 0, kWidth}, {input, kWidth, kWidth}},
                                       output);
  return output;
}

Tensor norm(Tails& tails) {
  const NormForward args{.input = tails.rows_of(kWidth),
                         .weight = tails.whole(kWidth, 1),
                         .epsilon = 1e-5F,
                         .output = tails.rows_of(kWidth),
                         .stats = tails.rows_of(2, DType::kF32)};
  tails.harness.kernels().norm_forward(args);
  return args.output;
}

Tensor residual(Tails& tails) {
  const std::array tensors{tails.rows_of(kWidth), tails.whole(kWidth, 1), tails.rows_of(kWidth)};
  tails.harness.kernels().add_bias_and_residual(tensors[0], tensors[1], {}, tensors[2], tensors[0]);
  return tensors[0];
}

Tensor embedding(Tails& tails) {
  const EmbeddingForward args{
      .tokens = tails.ids(2), .token_table = tails.whole(3, kWidth), .output = tails.rows_of(kWidth)};
  tails.harness.kernels().embedding_forward(args);
  return args.output;
}

Tensor loss(Tails& tails) {
  const CrossEntropy args{tails.rows_of(kWidth), kWidth - 3, tails.ids(17), tails.whole(1, 1, DType::kF32),
                          tails.rows_of(1, DType::kF32)};
  tails.harness.kernels().cross_entropy(args);
  return args.logits;
}

Tensor conversion(Tails& tails) {
  const Conversion args{tails.rows_of(kWidth, DType::kF32), tails.rows_of(kWidth)};
  tails.harness.update_kernels().convert(args);
  return args.output;
}

constexpr int64_t kMemoryMib = 65536;

TEST_CASE("the last row of a huge tensor is that of the reference") {
  const auto [name, operation] = GENERATE(table<const char*, Operation>({{"gelu", gelu},
                                                                         {"swiglu", swiglu},
                                                                         {"norm", norm},
                                                                         {"residual", residual},
                                                                         {"embedding", embedding},
                                                                         {"loss", loss},
                                                                         {"conversion", conversion}}));
  CAPTURE(name);
  const auto oracle = selftest::open_reference_device();
  Tails small(*oracle, kTailRows);
  cuda_sim::restart({.memory_mib = kMemoryMib, .last_blocks = 2});
  const auto device = open_device(0);
  Tails huge(*device, kHugeRows);
  const selftest::Comparison verdict =
      selftest::compare(huge.last_row(operation(huge)), small.last_row(operation(small)),
                        {selftest::Accuracy::kRoundedOnce, DType::kBF16, DType::kBF16});
  CAPTURE(verdict.detail);
  CHECK(verdict.passed);
}

TEST_CASE("an index of 32 bits fails on a huge tensor") {
  cuda_sim::restart({.last_blocks = 1});
  const auto device = open_device(0);
  const auto stream = device->create_stream(StreamRole::kCompute);
  const Buffer buffer = device->allocate(kHugeRows * kWidth, MemoryKind::kDevice);
  const auto run = [&](void (*kernel)(uint8_t*)) {
    launch({.stream = native_stream(*stream)}, "run a test", thread_per_item(buffer.bytes().size()), kernel,
           buffer.bytes().as<uint8_t>());
    stream->synchronize();
  };
  CHECK_NOTHROW(run([](uint8_t* data) { store(data + item_index(), uint8_t{1}); }));
  CHECK_THROWS_WITH(run([](uint8_t* data) { store(data + static_cast<int32_t>(item_index()), uint8_t{1}); }),
                    Catch::Matchers::ContainsSubstring("outside device memory"));
}

}  // namespace
}  // namespace trainer::cuda
