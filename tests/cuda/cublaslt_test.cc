// Tests that the stand-in for cuBLASLt refuses what the library refuses, and how the trainer handles that.
#include <cublasLt.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <vector>

#include "core/arena.h"
#include "core/kernels.h"
#include "core/update/kernels.h"
#include "cuda/backend.h"
#include "cuda/stream.h"
#include "tests/cuda/cases.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int64_t kWorkspaceBytes = 32 * kMebibyte;

// One call with a 16 x 16 result in fp32. Every byte of an operand is the same.
struct Call {
  cudaDataType_t a_type = CUDA_R_8F_E4M3;
  cudaDataType_t b_type = CUDA_R_8F_E4M3;
  uint8_t a_byte = 0;
  uint8_t b_byte = 0;
  int32_t op_b = CUBLAS_OP_N;
  int64_t depth = 16;
  float a_scale = 0;  // 0 means that `a` has no scale.
};

struct Rig {
  explicit Rig(int capability = 90) {
    cuda_sim::restart({.capability = capability});
    device = cuda::open_device(0);
    stream = device->create_stream(StreamRole::kCompute);
    memory = device->allocate(kWorkspaceBytes + kMebibyte, MemoryKind::kDevice);
    Arena arena(memory.bytes());
    for (Tensor* tensor : {&a, &b, &d, &scale}) *tensor = arena.take(DType::kF32, 4096);
    workspace = arena.take(DType::kF32, kWorkspaceBytes / 4);
  }

  float read(const Tensor& tensor, int64_t index) const {
    float value = 0;
    stream->copy(tensor.slice(index, 1), host_tensor(&value, 1));
    return value;
  }

  cublasStatus_t run(const Call& call) const {
    for (const auto& [tensor, byte] : {std::pair{a, call.a_byte}, {b, call.b_byte}})
      stream->copy(host_tensor(std::vector(tensor.bytes(), byte).data(), tensor.bytes()), tensor);
    stream->copy(host_tensor(&call.a_scale, 1), scale.slice(0, 1));
    std::array<cublasLtMatrixLayout_t, 3> layouts{};
    cublasLtMatrixLayoutCreate(layouts.data(), call.a_type, call.depth, 16, call.depth);
    cublasLtMatrixLayoutCreate(&layouts[1], call.b_type, call.depth, 16, call.depth);
    cublasLtMatrixLayoutCreate(&layouts[2], CUDA_R_32F, 16, 16, 16);
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const int32_t op_a = CUBLAS_OP_T;
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &op_a, sizeof(op_a));
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &call.op_b, sizeof(call.op_b));
    if (call.a_scale != 0) {
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
                                     static_cast<const void*>(&scale.data), sizeof(scale.data));
    }
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t result{};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        nullptr, operation, layouts[0], layouts[1], layouts[2], layouts[2], preference, 1, &result, &found);
    const float one = 1;
    const float zero = 0;
    if (status == CUBLAS_STATUS_SUCCESS) {
      status = cublasLtMatmul(nullptr, operation, &one, a.data, layouts[0], b.data, layouts[1], &zero, d.data,
                              layouts[2], d.data, layouts[2], &result.algo, workspace.data, kWorkspaceBytes,
                              cuda::native_stream(*stream));
    }
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatmulDescDestroy(operation);
    for (cublasLtMatrixLayout_t layout : layouts) cublasLtMatrixLayoutDestroy(layout);
    stream->synchronize();
    return status;
  }

  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream;
  Buffer memory;
  Tensor a;
  Tensor b;
  Tensor d;
  Tensor scale;
  Tensor workspace;
};

std::string describe(int capability, DType precision, int64_t head_size) {
  const Rig rig(capability);
  const KernelLimits limits{precision, 8, 64, {1, 8, 1, 1, head_size}, /*attention_dropout=*/true};
  const Buffer workspace = rig.device->allocate(rig.device->workspace_bytes(limits), MemoryKind::kDevice);
  return rig.device->create_kernels(*rig.stream, workspace.bytes(), limits)->describe();
}

TEST_CASE("each matmul spoils all of its workspace") {
  const Rig rig;
  for (const int64_t index : {int64_t{0}, int64_t{1234567}, rig.workspace.size() - 1}) {
    rig.stream->zero(rig.workspace.slice(index, 1));
    REQUIRE(rig.read(rig.workspace, index) == 0);
    REQUIRE(rig.run({}) == CUBLAS_STATUS_SUCCESS);
    CHECK(std::isnan(rig.read(rig.workspace, index)));
  }
}

TEST_CASE("bf16 is refused below compute capability 8.0, at the start and with the way out") {
  CHECK(Rig(75).run({CUDA_R_16BF, CUDA_R_16BF}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig(80).run({CUDA_R_16BF, CUDA_R_16BF}) == CUBLAS_STATUS_SUCCESS);
  CHECK_THROWS_WITH(describe(75, DType::kBF16, 8), ContainsSubstring("set trainer.precision=fp16"));
  CHECK_NOTHROW(describe(75, DType::kF16, 8));
}

// The stand-in's kernel for 36 outputs can add only to its own output.
TEST_CASE("a kernel that needs a copy of the residual is named") {
  CHECK_THAT(describe(90, DType::kBF16, 36), ContainsSubstring("needs a copy of each residual"));
  CHECK_THAT(describe(90, DType::kBF16, 32), !ContainsSubstring("residual"));
}

TEST_CASE("a kernel that splits a sum unevenly into whole stages drops the rest") {
  const Rig rig;
  // In bf16, 0x4040 is 3.
  REQUIRE(rig.run({CUDA_R_16BF, CUDA_R_16BF, 0x40, 0x40, CUBLAS_OP_N, 129}) == CUBLAS_STATUS_SUCCESS);
  CHECK(rig.read(rig.d, 0) == 128 * 9);
}

// Of the stand-in's three suggestions, the first is wrong for 129 terms, and all are for 769.
TEST_CASE("the kernels that split a sum wrongly are passed over") {
  CHECK(failures({.filter = "N=129 in=8"}).empty());
  CHECK(failures({.filter = "N=8 in=769"}).empty());
}

TEST_CASE("FP8 operands are decoded and scaled") {
  const Rig rig;
  // In E4M3, 0x7e is the largest value, 448, and 0x01 the least, 2^-9. In E5M2, 0xbe is -1.5.
  REQUIRE(rig.run({.b_type = CUDA_R_8F_E5M2, .a_byte = 0x7e, .b_byte = 0xbe, .a_scale = 0.25}) ==
          CUBLAS_STATUS_SUCCESS);
  CHECK(rig.read(rig.d, 255) == 16 * 448 * -1.5 * 0.25);
  REQUIRE(rig.run({.a_byte = 0x7e, .b_byte = 0x01}) == CUBLAS_STATUS_SUCCESS);
  CHECK(rig.read(rig.d, 0) == 16 * 448 * 0x1p-9);
}

TEST_CASE("FP8 has rules for the GPU, the types, the layouts and the sizes") {
  CHECK(Rig(86).run({}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig(89).run({}) == CUBLAS_STATUS_SUCCESS);
  CHECK(Rig().run({CUDA_R_8F_E5M2, CUDA_R_8F_E5M2}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig().run({CUDA_R_8F_E4M3, CUDA_R_16BF}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig().run({.depth = 24}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig(90).run({.op_b = CUBLAS_OP_T}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(Rig(100).run({.op_b = CUBLAS_OP_T}) == CUBLAS_STATUS_SUCCESS);
  CHECK(Rig().run({.a_type = CUDA_R_16BF, .b_type = CUDA_R_16BF, .a_scale = 2}) ==
        CUBLAS_STATUS_INVALID_VALUE);
}

}  // namespace
}  // namespace trainer
