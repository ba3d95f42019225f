// What the real CUDA libraries can tell without a GPU.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cuda/backend.h"
#include "cuda/fused_attention.h"

namespace trainer::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("the probe finds a GPU or says what is missing") {
  const Availability available = probe();
  int driver = 0;
  REQUIRE(cudaDriverGetVersion(&driver) == cudaSuccess);
  if (driver == 0) CHECK_THAT(available.problem, ContainsSubstring("no NVIDIA driver"));
  CHECK(available.problem.empty() == (available.device_count > 0));
  CHECK_THROWS_AS(open_device(available.device_count), InputError);
}

TEST_CASE("cuBLASLt is loaded at its first call, and takes the arguments given") {
  const auto is_loaded = [] { return dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_NOLOAD) != nullptr; };
  CHECK_FALSE(is_loaded());
  CHECK(cublasLtGetVersion() / 10000 == 13);
  CHECK(is_loaded());

  cublasLtMatmulDesc_t operation = nullptr;
  REQUIRE(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) == CUBLAS_STATUS_SUCCESS);
  const int32_t transposed = CUBLAS_OP_T;
  const auto set = [&](size_t bytes) {
    return cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, bytes);
  };
  CHECK(set(sizeof(transposed)) == CUBLAS_STATUS_SUCCESS);
  CHECK(set(1) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(cublasLtMatmulDescDestroy(operation) == CUBLAS_STATUS_SUCCESS);
}

TEST_CASE("cuDNN accepts the graphs of the shapes that it is offered") {
  const int capability = GENERATE(80, 90);
  const KernelLimits limits{
      .precision = GENERATE(DType::kBF16, DType::kF16),
      .attention = GENERATE(AttentionShape{64, 1024, 12, 12, 64}, AttentionShape{3, 333, 6, 2, 128},
                            AttentionShape{1, 2, 1, 1, 8}),
      .deterministic = capability == 90};
  REQUIRE(FusedAttention::obstacle({.capability = capability}, limits).empty());
  CHECK_NOTHROW(
      validate_graphs(graph_spec(limits.attention, limits.precision, limits.deterministic), capability));
}

TEST_CASE("cuDNN refuses the shapes that it is spared") {
  const AttentionShape shape = GENERATE(AttentionShape{2, 64, 2, 2, 20}, AttentionShape{2, 64, 2, 2, 256},
                                        AttentionShape{2, 1, 2, 2, 64});
  CHECK_FALSE(FusedAttention::obstacle(
                  {.capability = 80}, {.precision = DType::kBF16, .attention = shape, .deterministic = false})
                  .empty());
  CHECK_THROWS_WITH(validate_graphs(graph_spec(shape, DType::kBF16, false), 80),
                    ContainsSubstring("failed to accept"));
}

}  // namespace
}  // namespace trainer::cuda
