#include <catch2/matchers/catch_matchers_string.hpp>
#include <vector>

#include "core/arena.h"
#include "core/kernels.h"
#include "core/update/kernels.h"
#include "tests/cuda/cases.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::Equals;

constexpr KernelLimits kLimits{
    .precision = DType::kBF16, .max_rows = 40, .max_width = 64, .attention = {5, 8, 4, 2, 8}};

struct Setup {
  explicit Setup(const KernelLimits& limits, const cuda_sim::Settings& settings = {}) {
    cuda_sim::restart(settings);
    device = cuda::open_device(0);
    stream = device->create_stream(StreamRole::kCompute);
    workspace = device->allocate(device->workspace_bytes(limits), MemoryKind::kDevice);
    kernels = device->create_kernels(*stream, workspace.bytes(), limits);
  }

  // The bytes of all tensors after a forward and a backward pass on fixed values.
  std::vector<uint8_t> run(const AttentionShape& shape) const {
    const Buffer buffer = device->allocate(kMebibyte, MemoryKind::kDevice);
    Arena arena(buffer.bytes());
    const int64_t rows = shape.batch * shape.length;
    const Tensor normals = arena.take(DType::kF32, rows, shape.qkv_width());
    const Attention args{.shape = shape,
                         .qkv = arena.take(DType::kBF16, rows, shape.qkv_width()),
                         .output = arena.take(DType::kBF16, rows, shape.heads * shape.head_size),
                         .log_sum_exp = arena.take(DType::kF32, shape.batch * shape.heads, shape.length)};
    const auto updates = device->create_update_kernels(*stream);
    updates->fill_normal({.output = normals, .region = {.count = normals.size()}, .deviation = 1});
    updates->convert({normals, args.qkv});
    kernels->attention_forward(args);
    kernels->attention_backward(args, args.output, arena.take(DType::kBF16, rows, shape.qkv_width()));
    std::vector<uint8_t> bytes(arena.used());
    stream->copy(buffer.bytes().slice(0, arena.used()), host_tensor(bytes.data(), arena.used()));
    stream->synchronize();
    return bytes;
  }

  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream;
  Buffer workspace;
  std::unique_ptr<Kernels> kernels;
};

std::string describe(const KernelLimits& limits, const cuda_sim::Settings& settings = {}) {
  return Setup(limits, settings).kernels->describe();
}

TEST_CASE("cuDNN takes 16-bit attention, and every fallback gives its reason") {
  KernelLimits limits = kLimits;
  CHECK_THAT(describe(limits), EndsWith("attention: simulated cuDNN"));
  CHECK_THAT(describe(limits, {.capability = 75}),
             ContainsSubstring("hand-written without tensor cores (cuDNN needs compute"));
  CHECK_THAT(describe(limits, {.capability = 80}),
             ContainsSubstring("hand-written on tensor cores (cuDNN is not deterministic"));
  CHECK_THAT(describe(limits, {.cudnn_extra_bytes = 64 * kMebibyte}),
             ContainsSubstring("hand-written on tensor cores (cuDNN needs 64 MiB for one sample"));
  limits.deterministic = false;
  CHECK_THAT(describe(limits, {.capability = 80}), EndsWith("attention: simulated cuDNN"));
  limits.attention.head_size = 12;
  CHECK_THAT(describe(limits), ContainsSubstring("multiple of 8 up to 256, not 12"));
  CHECK_THAT(describe(limits), ContainsSubstring("without tensor cores"));
  limits.plainly_causal = false;
  CHECK_THAT(describe(limits), ContainsSubstring("only for causal attention over whole samples"));
  limits.attention_dropout = true;
  CHECK_THAT(describe(limits), ContainsSubstring("dropout masks"));
  limits.precision = DType::kF32;
  CHECK_THAT(describe(limits), ContainsSubstring("no fp32"));
}

TEST_CASE("a cuDNN that disagrees at start-up is not used") {
  const cuda_sim::Settings broken{.cudnn_ignores_scale = true};
  CHECK_THAT(describe(kLimits, broken),
             ContainsSubstring("hand-written on tensor cores (the output of simulated cuDNN is off by"));
  CHECK_THAT(failures({.filter = "attention bf16 B=1 T=70", .quick = true}, broken), Equals(""));
}

TEST_CASE("splitting the batch to fit the workspace changes no bit") {
  const std::vector<uint8_t> whole = Setup(kLimits).run(kLimits.attention);
  const Setup split(kLimits, {.cudnn_extra_bytes = 16 * kMebibyte});
  CHECK_THAT(split.kernels->describe(), EndsWith("2 of 5 samples a call"));
  CHECK(split.run(kLimits.attention) == whole);
}

TEST_CASE("K1: the workspace holds GPT-2's micro-batch whole, and grows no further") {
  cuda_sim::restart({});
  const auto device = cuda::open_device(0);
  const auto bytes_for = [&](int64_t batch, bool deterministic) {
    return device->workspace_bytes(
        {DType::kBF16, batch * 1024, 3072, {batch, 1024, 12, 12, 64}, false, deterministic});
  };
  constexpr int64_t kScores = int64_t{64} * 12 * 1024 * 1024;
  constexpr int64_t kQueries = int64_t{64} * 1024 * 768;
  CHECK(bytes_for(64, true) > 2 * kScores + 4 * kQueries);
  CHECK(bytes_for(512, true) <= 2048 * kMebibyte);
  CHECK(bytes_for(64, false) < 512 * kMebibyte);
}

}  // namespace
}  // namespace trainer
