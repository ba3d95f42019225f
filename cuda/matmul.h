// Matmuls, through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/fp8.h"
#include "core/kernels.h"
#include "cuda/algorithm_store.h"
#include "cuda/gpu.h"
#include "cuda/status.h"

namespace trainer::cuda {

class CublasLt {
 public:
  // NVIDIA recommends this much workspace for Hopper; older GPUs use less of it.
  static constexpr int64_t kLibraryBytes = 32 * kMebibyte;
  static constexpr int64_t kStagingBytes = 4 * kMebibyte;
  static constexpr int64_t kWorkspaceBytes = kLibraryBytes + kStagingBytes;

  // Refuses a precision for which the library has no kernel on this GPU.
  CublasLt(const Queue& queue, const KernelLimits& limits);

  // Returns the library's version, and says whether adding a residual costs a copy.
  std::string describe() const;

  void linear_forward(const LinearForward& args);
  void linear_backward(const LinearBackward& args);
  void matmul(const Matmul& args);
  void fp8_matmul(const Fp8Matmul& args);

 private:
  // d = alpha * op(a) * op(b) + beta * c + bias in cuBLASLt's column-major terms, in which each tensor is its
  // own transpose.
  struct Gemm {
    Submatrix a;
    cublasOperation_t op_a = CUBLAS_OP_N;
    Submatrix b;
    cublasOperation_t op_b = CUBLAS_OP_N;
    // The optional addend has the layout of d.
    Submatrix c;
    Tensor bias;  // Optional.
    // With the BGRADB epilogue, `bias` is an output that receives the sums of b.
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    // GELU's epilogues write its input here, or read it. It has the layout of d.
    Tensor gelu_input;
    Submatrix d;
    float alpha = 1;
    float beta = 1;
    // If a and b hold FP8 codes, these give their formats and scales.
    const Fp8Matrix* a_fp8 = nullptr;
    const Fp8Matrix* b_fp8 = nullptr;
  };

  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a;
    Layout b;
    Layout d;
    std::optional<cublasLtMatmulAlgo_t> algorithm;  // None if the library has no kernel.
    bool adds_out_of_place = false;
    // The library's other suggestions, if the matmul is to be timed.
    std::vector<cublasLtMatmulAlgo_t> rivals;
  };

  // All that the choice of a kernel depends on.
  using PlanKey = std::array<int64_t, 20>;

  void* staging() const { return queue_.scratch<std::byte>(kWorkspaceBytes) + kLibraryBytes; }

  static PlanKey key_of(const Gemm& gemm);
  static void point_at_operands(const Plan& plan, const Gemm& gemm);
  Plan make_plan(const Gemm& gemm) const;
  std::vector<cublasLtMatmulAlgo_t> suggestions(const Plan& plan, const Gemm& gemm,
                                                cublasLtReductionScheme_t reductions) const;
  bool is_timed(const Gemm& gemm) const;
  cublasLtMatmulAlgo_t fastest_algorithm(const Plan& plan, const Gemm& gemm) const;
  cublasStatus_t launch(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm, const Gemm& gemm,
                        const void* addend, void* output) const;
  const Plan& plan_for(const Gemm& gemm);
  void run(const Gemm& gemm);
  bool try_to_run(const Gemm& gemm);
  void forward_unfused(const LinearForward& args);
  bool run_with_bias_grad(Gemm gemm, const Tensor& bias_grad);

  Queue queue_;
  bool bias_grad_epilogue_;
  bool copies_residuals_ = false;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::optional<AlgorithmStore> choices_;
  std::map<PlanKey, Plan> plans_;
};

}  // namespace trainer::cuda
