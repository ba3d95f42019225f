// Tests that the simulator runs kernels as a GPU would, and fails those that a GPU would not run.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/cuda_sim/intrinsics.h"
// The trainer's headers must follow intrinsics.h, whose host versions of CUDA's built-ins they need.
#include "core/arena.h"
#include "cuda/backend.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"
#include "cuda/kernels/submatrix.cuh"
#include "cuda/stream.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int kCount = 64;
constexpr Grid kGrid{.blocks = 1, .threads_x = kCount, .shared_bytes = kCount * kFloatBytes};
using Values = std::array<float, kCount>;

// The kernel is given the first of two tensors that an arena has laid side by side, or else `argument`.
Values run(void (*kernel)(float*), const Grid& grid = kGrid, const cuda_sim::Settings& settings = {},
           float* argument = nullptr) {
  cuda_sim::restart(settings);
  const auto device = open_device(0);
  const auto stream = device->create_stream(StreamRole::kCompute);
  const Buffer buffer = device->allocate(2 * sizeof(Values), MemoryKind::kDevice);
  Arena arena(buffer.bytes());
  const Tensor first = arena.take(DType::kF32, kCount);
  arena.take(DType::kF32, kCount);
  launch({.stream = native_stream(*stream)}, "run a test", grid, kernel,
         argument != nullptr ? argument : first.as<float>());
  Values values{};
  stream->copy(buffer.bytes().slice(0, sizeof(Values)), host_tensor(values.data(), kCount));
  return values;
}

void __launch_bounds__(2 * kCount, 1) bounded_kernel(float* /*output*/) {}

template <int kThreads>
void __launch_bounds__(kThreads) wide_kernel(float* /*output*/) {}

float* shared() { return static_cast<float*>(shared_memory()); }

TEST_CASE("threads pass values through shared memory and shuffles") {
  const Values values = run([](float* output) {
    store(shared() + thread_x(), static_cast<float>(thread_x()));
    __syncthreads();
    store(output + thread_x(), __shfl_xor_sync(0xffffffffU, load(shared() + kCount - 1 - thread_x()), 5));
  });
  for (int i = 0; i < kCount; ++i) CHECK(values[i] == static_cast<float>(kCount - 1 - (i ^ 5)));
}

TEST_CASE("fresh shared memory is NaN") {
  CHECK(std::isnan(run([](float* output) { store(output + thread_x(), load(shared() + thread_x())); })[0]));
}

TEST_CASE("an asynchronous copy spoils its target until the thread waits") {
  const Values values = run([](float* output) {
    if (thread_x() != 0) return;
    store_pack(output, Floats<4>{{1, 2, 3, 4}});
    store(shared(), 5.0F);
    start_copy(shared(), output, true);
    start_copy(shared() + 4, nullptr, false);
    store(output + 4, load(shared()));
    wait_for_copies();
    store_pack(output + 8, load_pack<8>(shared()));
  });
  CHECK(std::isnan(values[4]));
  CHECK(std::vector(&values[8], &values[16]) == std::vector<float>{1, 2, 3, 4, 0, 0, 0, 0});
}

TEST_CASE("an access in the arena's next tensor, past shared memory or out of line fails the stream") {
  const auto outside = Catch::Matchers::Matches(".*thread 63.*outside device memory.*");
  CHECK_THROWS_WITH(run([](float* output) { store(output + thread_x() + 1, 0.0F); }), outside);
  CHECK_THROWS_WITH(run([](float*) { load(shared() + thread_x() + 1); }), outside);
  CHECK_THROWS_WITH(run([](float* output) { load_pack<4>(output + 1); }),
                    ContainsSubstring("not aligned to 16"));
}

TEST_CASE("a barrier that some threads miss fails the stream") {
  const auto kernel = [](float*) {
    if (thread_x() < 10) __syncthreads();
  };
  CHECK_THROWS_WITH(run(kernel), ContainsSubstring("10 threads wait"));
}

TEST_CASE("launches beyond a GPU's limits are refused") {
  const auto nothing = [](float*) {};
  CHECK_THROWS_WITH(run(nothing, {1, 64, 17}), ContainsSubstring("run a test"));
  CHECK_THROWS_WITH(run(nothing, {1, 32, 1, 228 * 1024}), ContainsSubstring("run a test"));
  CHECK_NOTHROW(run(nothing, {1, 32, 1, 227 * 1024}));
  CHECK_NOTHROW(run(nothing, {1, 32, 1, 99 * 1024}, {.capability = 86}));
  CHECK_THROWS_WITH(run(nothing, {1, 32, 1, 100 * 1024}, {.capability = 86}),
                    ContainsSubstring("shared memory"));
}

TEST_CASE("a block may not exceed its kernel's launch bounds") {
  CHECK_NOTHROW(run(bounded_kernel, {1, 128}));
  CHECK_THROWS_WITH(run(bounded_kernel, {1, 32, 5}),
                    ContainsSubstring("160 threads, and the kernel's launch bounds allow 128"));
  CHECK_NOTHROW(run(wide_kernel<1024>, {1, 1024}));
  CHECK_THROWS_WITH(run(wide_kernel<512>, {1, 1024}), ContainsSubstring("allow 512"));
  CHECK_THROWS_WITH(run([](float*) {}, {1, 512}), ContainsSubstring("allow 256"));
}

TEST_CASE("a launch needs its shared memory opted in to, and arguments that fit") {
  cuda_sim::restart({});
  const auto device = open_device(0);
  const auto stream = device->create_stream(StreamRole::kCompute);
  using Large = std::array<char, 32768>;
  Large large{};
  void* arguments[] = {&large};
  CHECK(cudaLaunchKernel(+[](char) {}, 1, 32, arguments, 48 * 1024, native_stream(*stream)) == cudaSuccess);
  CHECK(cudaLaunchKernel(
            +[](char) {}, 1, 32, arguments, 49 * 1024, native_stream(*stream)) == cudaErrorInvalidValue);
  CHECK(
      cudaLaunchKernel(+[](Large) {}, 1, 32, arguments, 0, native_stream(*stream)) == cudaErrorInvalidValue);
}

TEST_CASE("a pointer to host memory is refused, even if the kernel would follow it without `load`") {
  float on_the_stack = 0;
  const auto on_the_heap = std::make_unique<float>();
  for (float* pointer : {&on_the_stack, on_the_heap.get()}) {
    CHECK_THROWS_WITH(run([](float* output) { *output = 1; }, kGrid, {}, pointer),
                      ContainsSubstring("an argument points to host memory"));
  }
  CHECK(run([](float* output) { *output = 1; })[0] == 1);
}

TEST_CASE("an instruction for tensor cores traps in code that was built for an older GPU") {
  const auto kernel = [](float*) { start_copy(shared(), nullptr, false); };
  CHECK_NOTHROW(run(kernel, kGrid, {.built_for = {75, 80}}));
  CHECK_THROWS_WITH(run(kernel, kGrid, {.built_for = {75}}), ContainsSubstring("traps"));
}

TEST_CASE("a matrix that is left out does not shorten the packs of the others") {
  const Tensor matrix{nullptr, nullptr, DType::kBF16, 3, 32};
  const auto pack_length = [&](const Submatrix& other) {
    int length = 0;
    with_pack_of_columns({matrix, other}, {}, [&]<typename T, int N>() { length = N; });
    return length;
  };
  CHECK(pack_length({}) == 8);
  CHECK(pack_length({matrix, 8, 16}) == 8);
  CHECK(pack_length({matrix, 4, 16}) == 1);
}

}  // namespace
}  // namespace trainer::cuda
