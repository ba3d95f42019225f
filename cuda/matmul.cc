#include "cuda/matmul.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <span>

#include "cuda/kernels/operations.h"
#include "cuda/stream.h"

namespace trainer::cuda {
namespace {

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuBLASLt failed to {}: {}; CUBLASLT_LOG_LEVEL=5 shows why", action,
                          cublasLtGetStatusString(status)));
}

cudaDataType_t library_type(const Submatrix& matrix, const Fp8Matrix* fp8 = nullptr) {
  if (fp8 != nullptr) return fp8->format == Fp8Format::kE4M3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  const DType dtype = matrix.whole.dtype;
  if (dtype == DType::kBF16) return CUDA_R_16BF;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_32F;
}

// The largest power of two, up to the 256 that cuBLASLt cares about, that divides the address.
uint32_t alignment_of(const Submatrix& matrix) {
  return uint32_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(matrix.data()) | 256U);
}

// The addend may be read from its own tensor or from a copy in the output, so both alignments count.
uint32_t addend_alignment(const Submatrix& addend, const Submatrix& output) {
  return std::min(alignment_of(addend.size() == 0 ? output : addend), alignment_of(output));
}

// The heuristic sees no addresses, so it may suggest a kernel that can only add to its own output.
bool adds_out_of_place(const cublasLtMatmulAlgo_t& algorithm) {
  int32_t support = 0;
  size_t written = 0;
  return cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT,
                                           &support, sizeof(support), &written) == CUBLAS_STATUS_SUCCESS &&
         support != 0;
}

// Before CUDA 13.4 Update 1, algorithm 66 gives a wrong result if its splits do not divide the depth and each
// is a whole number of stages (cuBLAS's release notes, known issues). Every stage is a multiple of 8 deep.
bool splits_wrongly(const cublasLtMatmulAlgo_t& algorithm, int64_t depth) {
  const auto setting = [&](cublasLtMatmulAlgoConfigAttributes_t attribute) {
    int32_t value = 0;
    size_t written = 0;
    check_blas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(value), &written),
               "describe an algorithm");
    return value;
  };
  if (setting(CUBLASLT_ALGO_CONFIG_ID) != 66) return false;
  const int64_t splits = setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return splits > 1 && depth % splits != 0 && depth / splits % 8 == 0;
}

cublasLtMatrixLayout_t create_layout(const Submatrix& matrix, const Fp8Matrix* fp8 = nullptr) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, library_type(matrix, fp8), matrix.cols, matrix.rows(),
                                        matrix.whole.cols),
             "describe a matrix");
  return layout;
}

// Epilogues need rows of whole vectors. For others the library may add a bias in a pass of its own, and so
// round twice.
bool are_regular(std::initializer_list<Tensor> tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& tensor) {
    return tensor.empty() ||
           (is_vector_aligned(tensor) && tensor.cols * size_of(tensor.dtype) % kVectorBytes == 0);
  });
}

// The leading dimension of GELU's input must be a multiple of 8.
bool suits_gelu_epilogue(const Tensor& gelu_input) { return !gelu_input.empty() && gelu_input.cols % 8 == 0; }

// The size of an attribute must match exactly, so callers spell its type out.
template <typename Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
         std::type_identity_t<Value> value) {
  check_blas(
      cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(Value)),
      "describe a matmul");
}

template <typename Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
         std::type_identity_t<Value> value) {
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(Value)),
             "set a preference");
}

}  // namespace

CublasLt::CublasLt(const Queue& queue, const KernelLimits& limits)
    : queue_(queue), bias_grad_epilogue_(limits.bias_grad_epilogue) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  handle_.reset(handle);

  // This plans a matmul like a layer's last one, which adds the residual. Planning touches no memory.
  const auto matrix = [&](int64_t rows, int64_t cols) {
    return Tensor{nullptr, nullptr, limits.precision, std::max<int64_t>(rows, 1), std::max<int64_t>(cols, 1)};
  };
  const int64_t width = limits.attention.heads * limits.attention.head_size;
  const Plan plan = make_plan({.a = matrix(width, limits.max_width),
                               .op_a = CUBLAS_OP_T,
                               .b = matrix(limits.max_rows, limits.max_width),
                               .d = matrix(limits.max_rows, width)});
  if (!plan.algorithm && limits.precision == DType::kBF16 && queue.gpu.capability < 80) {
    throw InputError(
        fmt::format("this GPU has compute capability {}.{}, and bf16 needs 8.0; set trainer.precision=fp16",
                    queue.gpu.capability / 10, queue.gpu.capability % 10));
  }
  copies_residuals_ = plan.algorithm && !plan.adds_out_of_place;
  if (!limits.matmul_choices.empty()) choices_.emplace(limits.matmul_choices, queue.gpu);
}

std::string CublasLt::describe() const {
  const size_t version = cublasLtGetVersion();
  return fmt::format("cuBLASLt {}.{}{}{}", version / 10000, version / 100 % 100,
                     choices_ ? " with timed algorithms" : "",
                     copies_residuals_ ? ", which needs a copy of each residual" : "");
}

void CublasLt::linear_forward(const LinearForward& args) {
  const Gemm gemm{.a = args.weight,
                  .op_a = CUBLAS_OP_T,
                  .b = args.input,
                  .c = args.residual,
                  .bias = args.bias,
                  .d = args.output};
  const bool fusable = is_vector_aligned(args.bias) &&
                       are_regular({args.input, args.weight, args.residual, args.output, args.gelu});
  if (fusable && suits_gelu_epilogue(args.gelu)) {
    Gemm activated = gemm;
    activated.epilogue = args.bias.empty() ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
    activated.gelu_input = args.output;
    activated.d = args.gelu;
    if (try_to_run(activated)) return;
  }
  if (args.bias.empty()) {
    run(gemm);
  } else if (!fusable || !try_to_run(gemm)) {
    forward_unfused(args);
  }
  if (!args.gelu.empty()) activation_forward(queue_, Activation::kGelu, args.output, args.gelu);
}

// A few rows at a time go through an fp32 buffer, so that the result is still rounded only once.
void CublasLt::forward_unfused(const LinearForward& args) {
  const int64_t width = args.output.cols;
  const int64_t most_rows = kStagingBytes / (width * size_of(DType::kF32));
  ensure(most_rows > 0, "a linear layer is too wide to add its bias");
  for (int64_t first = 0; first < args.output.rows; first += most_rows) {
    const int64_t rows = std::min(most_rows, args.output.rows - first);
    const Tensor gemm{args.output.device, staging(), DType::kF32, rows, width};
    run({.a = args.weight, .op_a = CUBLAS_OP_T, .b = args.input.slice_rows(first, rows), .d = gemm});
    add_bias(queue_, gemm, args.bias,
             args.residual.empty() ? Tensor{} : args.residual.slice_rows(first, rows),
             args.output.slice_rows(first, rows));
  }
}

void CublasLt::linear_backward(const LinearBackward& args) {
  const bool fused = suits_gelu_epilogue(args.gelu_input) &&
                     are_regular({args.weight, args.output_grad, args.gelu_input, args.input_grad}) &&
                     try_to_run({.a = args.weight,
                                 .b = args.output_grad,
                                 .epilogue = CUBLASLT_EPILOGUE_DGELU,
                                 .gelu_input = args.gelu_input,
                                 .d = args.input_grad});
  if (!fused && !args.input_grad.empty()) {
    run({.a = args.weight, .b = args.output_grad, .d = args.input_grad});
    if (!args.gelu_input.empty())
      activation_backward(queue_, Activation::kGelu, args.gelu_input, args.input_grad, args.input_grad);
  }
  if (args.weight_grad.empty()) return;
  const Gemm gemm{.a = args.input,
                  .b = args.output_grad,
                  .op_b = CUBLAS_OP_T,
                  .c = args.weight_grad,
                  .d = args.weight_grad};
  if (!args.bias_grad.empty()) {
    if (bias_grad_epilogue_ && run_with_bias_grad(gemm, args.bias_grad)) return;
    bias_backward(queue_, args.output_grad, args.bias_grad);
  }
  run(gemm);
}

void CublasLt::matmul(const Matmul& args) {
  run({.a = args.right,
       .op_a = args.right_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
       .b = args.left,
       .op_b = args.left_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
       .c = args.accumulates ? args.output : Submatrix(args.addend),
       .d = args.output,
       .alpha = args.scale,
       .beta = args.accumulates ? 1 : args.addend_scale});
}

// Hopper and Ada take FP8 only in this form, in which both factors are contiguous along the sum.
void CublasLt::fp8_matmul(const Fp8Matmul& args) {
  Gemm gemm{.a = args.right.codes,
            .op_a = CUBLAS_OP_T,
            .b = args.left.codes,
            .c = args.addend,
            .bias = args.bias,
            .d = args.output,
            .a_fp8 = &args.right,
            .b_fp8 = &args.left};
  if (args.bias.empty() || plan_for(gemm).algorithm) return run(gemm);
  gemm.bias = {};
  run(gemm);
  add_bias_and_residual(queue_, args.output, args.bias, {}, {}, args.output);
}

// cuBLASLt overwrites its bias sums rather than accumulating, so they are added to the gradient afterwards.
// Returns false if the library has no such kernel.
bool CublasLt::run_with_bias_grad(Gemm gemm, const Tensor& bias_grad) {
  if (bias_grad.bytes() > kStagingBytes) return false;
  gemm.bias = bias_grad;
  gemm.bias.data = staging();
  gemm.epilogue = CUBLASLT_EPILOGUE_BGRADB;
  if (!try_to_run(gemm)) return false;
  add_partial_sums(queue_, gemm.bias.as<float>(), 1, bias_grad);
  return true;
}

CublasLt::PlanKey CublasLt::key_of(const Gemm& gemm) {
  return {gemm.a.rows(),
          gemm.a.cols,
          gemm.b.rows(),
          gemm.b.cols,
          gemm.a.whole.cols,
          gemm.b.whole.cols,
          gemm.d.whole.cols,
          gemm.op_a,
          gemm.op_b,
          library_type(gemm.a, gemm.a_fp8),
          library_type(gemm.b, gemm.b_fp8),
          library_type(gemm.d),
          gemm.bias.size(),
          gemm.epilogue,
          alignment_of(gemm.a),
          alignment_of(gemm.b),
          addend_alignment(gemm.c, gemm.d),
          alignment_of(gemm.d),
          alignment_of(gemm.bias),
          alignment_of(gemm.gelu_input)};
}

void CublasLt::point_at_operands(const Plan& plan, const Gemm& gemm) {
  cublasLtMatmulDesc_t operation = plan.operation.get();
  if (!gemm.bias.empty()) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias.data);
  if (!gemm.gelu_input.empty()) {
    set<void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, gemm.gelu_input.data);
    set<int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, gemm.gelu_input.cols);
  }
  if (gemm.a_fp8 == nullptr) return;
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.a_fp8->scale.data);
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.b_fp8->scale.data);
}

CublasLt::Plan CublasLt::make_plan(const Gemm& gemm) const {
  Plan plan{.a = Layout(create_layout(gemm.a, gemm.a_fp8)),
            .b = Layout(create_layout(gemm.b, gemm.b_fp8)),
            .d = Layout(create_layout(gemm.d))};
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a matmul");
  plan.operation.reset(operation);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.op_a);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.op_b);
  if (!gemm.bias.empty() || !gemm.gelu_input.empty())
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, gemm.epilogue);
  // Fast accumulation leaves out the tensor cores' periodic promotion to fp32, which gradients need.
  if (gemm.b_fp8 != nullptr && gemm.b_fp8->format == Fp8Format::kE4M3 &&
      gemm.a_fp8->format == Fp8Format::kE4M3)
    set<int8_t>(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  point_at_operands(plan, gemm);

  // The other split-K reduction schemes round the partial sums to the output's type.
  std::vector<cublasLtMatmulAlgo_t> found =
      suggestions(plan, gemm,
                  gemm.d.whole.dtype == DType::kF32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                    : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  if (found.empty()) found = suggestions(plan, gemm, CUBLASLT_REDUCTION_SCHEME_NONE);
  if (found.empty()) return plan;
  plan.algorithm = found.front();
  plan.adds_out_of_place = adds_out_of_place(found.front());
  if (!is_timed(gemm)) return plan;
  for (const cublasLtMatmulAlgo_t& rival : std::span(found).subspan(1)) {
    if (!plan.adds_out_of_place || adds_out_of_place(rival)) plan.rivals.push_back(rival);
  }
  return plan;
}

// Returns the library's best algorithms in its order, without those that are known to be wrong.
std::vector<cublasLtMatmulAlgo_t> CublasLt::suggestions(const Plan& plan, const Gemm& gemm,
                                                        cublasLtReductionScheme_t reductions) const {
  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "create a preference");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kLibraryBytes);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.a));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.b));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addend_alignment(gemm.c, gemm.d));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm.d));
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions);

  constexpr int kMostCandidates = 8;
  std::array<cublasLtMatmulHeuristicResult_t, kMostCandidates> results{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.d.get(), plan.d.get(), preference,
      kMostCandidates, results.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) return {};
  check_blas(status, "choose a kernel");
  const int64_t depth = gemm.op_a == CUBLAS_OP_N ? gemm.a.rows() : gemm.a.cols;
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(found)) {
    if (result.state == CUBLAS_STATUS_SUCCESS && !splits_wrongly(result.algo, depth))
      algorithms.push_back(result.algo);
  }
  return algorithms;
}

// Matmuls of other sizes are small, or come in too many sizes to time.
bool CublasLt::is_timed(const Gemm& gemm) const {
  constexpr int64_t kTimedMultiple = 64;
  return choices_ && std::gcd(std::gcd(gemm.a.rows(), gemm.a.cols), std::gcd(gemm.b.rows(), gemm.b.cols)) %
                             kTimedMultiple ==
                         0;
}

// The trials read the real factors, and write to memory of their own, since the real output may be a running
// sum. Without that memory the library's first suggestion stands. Nothing here waits for the whole GPU, where
// a receive may be waiting for this rank's later work. A collective may thus slow a trial, so the algorithms
// take turns, and each is judged by its best time.
cublasLtMatmulAlgo_t CublasLt::fastest_algorithm(const Plan& plan, const Gemm& gemm) const {
  constexpr int kTurns = 3;
  constexpr int kCallsInTurn = 3;
  constexpr double kLeastGain = 0.98;  // A smaller gain is taken for noise.
  constexpr double kNever = std::numeric_limits<double>::infinity();
  std::vector<cublasLtMatmulAlgo_t> candidates = {plan.algorithm.value()};
  void* output = nullptr;
  if (cudaMallocAsync(&output, gemm.d.whole.bytes(), queue_.stream) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    return candidates.front();
  }
  const auto release = [&](void* data) { static_cast<void>(cudaFreeAsync(data, queue_.stream)); };
  const std::unique_ptr<void, decltype(release)> owner(output, release);
  check(cudaMemsetAsync(output, 0, gemm.d.whole.bytes(), queue_.stream), "zero a trial's output");
  const auto time_of = [&](const cublasLtMatmulAlgo_t& algorithm) {
    const auto once = [&] { return launch(plan, algorithm, gemm, output, output); };
    if (once() != CUBLAS_STATUS_SUCCESS) return kNever;
    return milliseconds_of(queue_.stream, [&] {
      for (int call = 0; call < kCallsInTurn; ++call) check_blas(once(), "time a matmul");
    });
  };
  candidates.insert(candidates.end(), plan.rivals.begin(), plan.rivals.end());
  std::vector<double> times(candidates.size(), kNever);
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t index = 0; index < candidates.size(); ++index)
      times[index] = std::min(times[index], time_of(candidates[index]));
  }
  times.front() *= kLeastGain;
  return candidates[std::ranges::min_element(times) - times.begin()];
}

const CublasLt::Plan& CublasLt::plan_for(const Gemm& gemm) {
  const PlanKey key = key_of(gemm);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  Plan plan = make_plan(gemm);
  if (choices_ && !plan.rivals.empty())
    plan.algorithm = choices_->choice_for(key, [&] { return fastest_algorithm(plan, gemm); });
  return plans_.emplace(key, std::move(plan)).first->second;
}

cublasStatus_t CublasLt::launch(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm, const Gemm& gemm,
                                const void* addend, void* output) const {
  const float beta = gemm.c.size() == 0 ? 0 : gemm.beta;
  return cublasLtMatmul(handle_.get(), plan.operation.get(), &gemm.alpha, gemm.a.data(), plan.a.get(),
                        gemm.b.data(), plan.b.get(), &beta, addend, plan.d.get(), output, plan.d.get(),
                        &algorithm, queue_.scratch<std::byte>(kLibraryBytes), kLibraryBytes, queue_.stream);
}

// Returns false if the library has no kernel.
bool CublasLt::try_to_run(const Gemm& gemm) {
  if (!plan_for(gemm).algorithm) return false;
  run(gemm);
  return true;
}

void CublasLt::run(const Gemm& gemm) {
  const Plan& plan = plan_for(gemm);
  if (!plan.algorithm) {
    throw Error(fmt::format(
        "cuBLASLt has no kernel on this GPU for a {} matmul of [{}, {}] and [{}, {}]; try another precision",
        gemm.a_fp8 != nullptr ? "fp8" : name_of(gemm.a.whole.dtype), gemm.b.rows(), gemm.b.cols,
        gemm.a.rows(), gemm.a.cols));
  }
  point_at_operands(plan, gemm);
  const void* addend = gemm.c.size() == 0 ? gemm.d.data() : gemm.c.data();
  if (addend != gemm.d.data() && !plan.adds_out_of_place) {
    check(cudaMemcpyAsync(gemm.d.data(), addend, gemm.d.bytes(), cudaMemcpyDefault, queue_.stream),
          "copy a matmul's addend");
    addend = gemm.d.data();
  }
  check_blas(launch(plan, *plan.algorithm, gemm, addend, gemm.d.data()), "multiply matrices");
}

}  // namespace trainer::cuda
