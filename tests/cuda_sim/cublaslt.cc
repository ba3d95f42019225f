// The part of cuBLASLt that the trainer calls: it refuses what the library refuses, and computes plainly.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "tests/cuda_sim/call_log.h"
#include "tests/cuda_sim/dependencies.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/simulator.h"

struct cublasLtContext {};

namespace {

namespace sim = trainer::cuda_sim;
using trainer::DType;

// Column-major.
struct Layout {
  cudaDataType_t type;
  int64_t rows;
  int64_t cols;
  int64_t leading;

  bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
  // The result is meaningful only if the type is not FP8.
  DType dtype() const {
    return type == CUDA_R_32F ? DType::kF32 : type == CUDA_R_16BF ? DType::kBF16 : DType::kF16;
  }
  int64_t element_bytes() const { return is_fp8() ? 1 : size_of(dtype()); }
  int64_t size() const { return leading * (cols - 1) + rows; }
  bool is_in_vectors() const {
    return rows * element_bytes() % 16 == 0 && leading * element_bytes() % 16 == 0;
  }
  bool operator==(const Layout&) const = default;
};

struct Operation {
  int32_t op_a = CUBLAS_OP_N;
  int32_t op_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  // One fp32 value in device memory for each FP8 operand; null stands for 1. Block scales are not modelled.
  const void* a_scale = nullptr;
  const void* b_scale = nullptr;
  int8_t fast_accumulation = 0;
  void* gelu_input = nullptr;
  int64_t gelu_leading = 0;

  bool adds_bias() const {
    return epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  }
  bool applies_gelu() const {
    return (epilogue & ~uint32_t{CUBLASLT_EPILOGUE_BIAS}) == CUBLASLT_EPILOGUE_GELU_AUX;
  }
  bool differentiates_gelu() const { return epilogue == CUBLASLT_EPILOGUE_DGELU; }
  bool sums_b() const { return epilogue == CUBLASLT_EPILOGUE_BGRADB; }
};

struct Preference {
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

struct Algorithm {
  Preference promised;  // The kernel may rely on everything that the preference promised.
  int32_t out_of_place = 1;
  int32_t number = 0;  // The first algorithm sums in fp64, and each of the others rounds in its own way.
  int32_t splits = 1;  // More than one stands for the library's algorithm 66.

  // That algorithm is known to be wrong if each split is a whole number of stages. Here it drops the rest.
  int64_t terms_of(int64_t depth) const {
    constexpr int64_t kStage = 64;
    return depth / splits % kStage == 0 ? depth - depth % splits : depth;
  }
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

Algorithm unpack(const cublasLtMatmulAlgo_t* packed) {
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), packed, sizeof(Algorithm));
  return algorithm;
}

template <typename T>
T& as(auto* handle) {
  return *reinterpret_cast<T*>(handle);
}

template <typename T, typename Handle>
cublasStatus_t create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t destroy(auto* handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool is_aligned(const void* address, uintptr_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

struct Gemm {
  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  Layout d;

  int64_t depth() const { return operation.op_a == CUBLAS_OP_N ? a.cols : a.rows; }

  bool epilogue_is_valid() const {
    const bool has_gelu = operation.applies_gelu() || operation.differentiates_gelu();
    if (has_gelu && (operation.gelu_input == nullptr || !is_aligned(operation.gelu_input, 16) ||
                     operation.gelu_leading % 8 != 0 || operation.gelu_leading < d.rows))
      return false;
    if (operation.bias == nullptr)
      return operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT || (has_gelu && !operation.adds_bias());
    return operation.sums_b() ? operation.op_b == CUBLAS_OP_T : operation.adds_bias();
  }

  cublasStatus_t validate() const {
    const bool plain_a = operation.op_a == CUBLAS_OP_N;
    const bool plain_b = operation.op_b == CUBLAS_OP_N;
    if ((plain_a ? a.rows : a.cols) != d.rows || (plain_b ? b.cols : b.rows) != d.cols ||
        (plain_b ? b.rows : b.cols) != depth() || c != d || !epilogue_is_valid()) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    if (a.is_fp8() || b.is_fp8()) return supports_fp8() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    if (operation.a_scale != nullptr || operation.b_scale != nullptr) return CUBLAS_STATUS_INVALID_VALUE;
    const bool supported = a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F) &&
                           (a.type != CUDA_R_16BF || sim::settings().capability >= 80);
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  // An FP8 output, GELU, and a bias on an fp32 output are not modelled.
  bool supports_fp8() const {
    const int capability = sim::settings().capability;
    const bool takes_any_layout = capability >= 100 && capability < 120;
    const bool sums_along_contiguous_index = operation.op_a == CUBLAS_OP_T && operation.op_b == CUBLAS_OP_N;
    const bool bias_is_supported = operation.bias == nullptr || (!operation.sums_b() && d.type != CUDA_R_32F);
    return capability >= 89 && a.is_fp8() && b.is_fp8() && !d.is_fp8() && operation.gelu_input == nullptr &&
           (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3) &&
           (takes_any_layout || sums_along_contiguous_index) && bias_is_supported && a.is_in_vectors() &&
           b.is_in_vectors() && d.is_in_vectors();
  }
};

// E5M2 is the upper half of an fp16 value. E4M3 has a bias of 7, and one NaN of each sign but no infinity.
float decode_fp8(cudaDataType_t type, uint8_t bits) {
  if (type == CUDA_R_8F_E5M2) return to_float(trainer::Float16{static_cast<uint16_t>(bits << 8)});
  if ((bits & 0x7f) == 0x7f) return NAN;
  const int exponent = bits >> 3 & 0xf;
  const float magnitude =
      std::ldexp(static_cast<float>((bits & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 10);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

std::vector<float> read(const void* data, const Layout& layout) {
  sim::require_device_memory(data, layout.size() * layout.element_bytes(), "an operand of cublasLtMatmul");
  std::vector<float> values(layout.size());
  if (layout.is_fp8()) {
    std::ranges::transform(std::span(static_cast<const uint8_t*>(data), values.size()), values.begin(),
                           [&](uint8_t bits) { return decode_fp8(layout.type, bits); });
  } else {
    trainer::convert(data, layout.dtype(), values.data(), DType::kF32, layout.size());
  }
  return values;
}

float read_scale(const void* scale) { return scale != nullptr ? read(scale, {CUDA_R_32F, 1, 1, 1})[0] : 1; }

// Stores one sum of b for each column of d, in d's type, overwriting what was there.
void store_sums_of_b(const Gemm& gemm, const std::vector<float>& b) {
  std::vector<float> sums(gemm.d.cols);
  for (int64_t col = 0; col < gemm.d.cols; ++col) {
    double sum = 0;
    for (int64_t k = 0; k < gemm.depth(); ++k) sum += b[k * gemm.b.leading + col];
    sums[col] = static_cast<float>(sum);
  }
  void* vector = gemm.operation.bias;
  sim::require_device_memory(vector, gemm.d.cols * gemm.d.element_bytes(), "a bias gradient");
  trainer::convert(sums.data(), DType::kF32, vector, gemm.d.dtype(), gemm.d.cols);
}

// cuBLASLt's GELU is the approximation through tanh.
void apply_gelu_epilogue(const Gemm& gemm, std::vector<float>& result) {
  const auto gelu = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  };
  constexpr double kStep = 1e-6;
  const Layout& d = gemm.d;
  const Layout layout{d.type, d.rows, d.cols, gemm.operation.gelu_leading};
  std::vector<float> inputs = read(gemm.operation.gelu_input, layout);
  for (int64_t index = 0; index < d.rows * d.cols; ++index) {
    float& value = result[index / d.rows * d.leading + index % d.rows];
    float& input = inputs[index / d.rows * layout.leading + index % d.rows];
    if (gemm.operation.applies_gelu()) input = value;
    value = static_cast<float>(gemm.operation.applies_gelu()
                                   ? gelu(input)
                                   : value * (gelu(input + kStep) - gelu(input - kStep)) / (2 * kStep));
  }
  if (gemm.operation.applies_gelu())
    trainer::convert(inputs.data(), DType::kF32, gemm.operation.gelu_input, d.dtype(), layout.size());
}

void multiply(const Gemm& gemm, const Algorithm& algorithm, float alpha, const void* a_data,
              const void* b_data, float beta, const void* c_data, void* d_data) {
  const auto& [operation, a, b, c, d] = gemm;
  const std::vector<float> left = read(a_data, a);
  const std::vector<float> right = read(b_data, b);
  const std::vector<float> addend = beta != 0 ? read(c_data, c) : std::vector<float>(c.size());
  const std::vector<float> bias =
      operation.adds_bias() ? read(operation.bias, {d.type, d.rows, 1, d.rows}) : std::vector<float>(d.rows);
  std::vector<float> result = read(d_data, d);
  const int64_t terms = algorithm.terms_of(gemm.depth());
  alpha *= read_scale(operation.a_scale) * read_scale(operation.b_scale);
  for (int64_t col = 0; col < d.cols; ++col) {
    for (int64_t row = 0; row < d.rows; ++row) {
      double sum = 0;
      for (int64_t k = 0; k < terms; ++k) {
        sum += double{left[operation.op_a == CUBLAS_OP_N ? k * a.leading + row : row * a.leading + k]} *
               right[operation.op_b == CUBLAS_OP_N ? col * b.leading + k : k * b.leading + col];
        if (algorithm.number > 0 && k % algorithm.number == 0) sum = static_cast<float>(sum);
      }
      const int64_t at = col * d.leading + row;
      result[at] = static_cast<float>(alpha * sum + beta * addend[at] + bias[row]);
    }
  }
  if (operation.gelu_input != nullptr) apply_gelu_epilogue(gemm, result);
  trainer::convert(result.data(), DType::kF32, d_data, d.dtype(), d.size());
  if (operation.sums_b()) store_sums_of_b(gemm, right);
}

}  // namespace

// The parameters keep the names that cublasLt.h gives them.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "refused by the simulator"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return create(lightHandle, cublasLtContext{});
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy<cublasLtContext>(lightHandle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  constexpr std::array kTypes{CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F, CUDA_R_8F_E4M3, CUDA_R_8F_E5M2};
  if (std::ranges::count(kTypes, type) == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Layout layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld};
  return rows > 0 && cols > 0 && ld >= layout.rows ? create(matLayout, layout) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Layout>(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  if (computeType != CUBLAS_COMPUTE_32F || scaleType != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(matmulDesc, Operation{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Operation>(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto& operation = as<Operation>(matmulDesc);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSA) return assign(operation.op_a, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSB) return assign(operation.op_b, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation.epilogue, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(operation.bias, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return assign(operation.a_scale, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return assign(operation.b_scale, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)
    return assign(operation.gelu_input, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return assign(operation.gelu_leading, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_FAST_ACCUM) return assign(operation.fast_accumulation, buf, sizeInBytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return create(pref, Preference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Preference>(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto& preference = as<Preference>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference.workspace_bytes, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference.reductions, buf, sizeInBytes);
  if (attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
      attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
    return assign(preference.alignments.at(attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), buf,
                  sizeInBytes);
  }
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*lightHandle*/,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  const Gemm gemm{as<Operation>(operationDesc), as<Layout>(Adesc), as<Layout>(Bdesc), as<Layout>(Cdesc),
                  as<Layout>(Ddesc)};
  const auto& wanted = as<Preference>(preference);
  // This is stricter than the library, which would silently round split-K partial sums to 16 bits.
  if (gemm.d.type != CUDA_R_32F &&
      (wanted.reductions & ~uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  // A legal matmul may have no kernel. Here that is an epilogue over 136 outputs, so that tests meet the
  // case.
  const int64_t outputs = gemm.operation.sums_b() ? gemm.d.cols : gemm.d.rows;
  *returnAlgoCount = gemm.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT && outputs == 136
                         ? 0
                         : std::min(requestedAlgoCount, 3);
  const bool splits = gemm.depth() >= 128 && wanted.reductions != CUBLASLT_REDUCTION_SCHEME_NONE;
  for (int number = 0; number < *returnAlgoCount; ++number) {
    // So that tests meet such a kernel too, the one for 36 outputs needs C and D to be the same.
    const Algorithm algorithm{wanted, gemm.d.rows == 36 ? 0 : 1, number, splits ? 2 + number : 1};
    heuristicResultsArray[number] = {.state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&heuristicResultsArray[number].algo, &algorithm, sizeof(Algorithm));
  }
  return gemm.validate();
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                 cublasLtMatmulAlgoCapAttributes_t attr, void* buf,
                                                 size_t sizeInBytes, size_t* sizeWritten) {
  if (attr != CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (sizeInBytes != sizeof(int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  *static_cast<int32_t*>(buf) = unpack(algo).out_of_place;
  *sizeWritten = sizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void* buf,
                                                    size_t sizeInBytes, size_t* sizeWritten) {
  if (attr != CUBLASLT_ALGO_CONFIG_ID && attr != CUBLASLT_ALGO_CONFIG_SPLITK_NUM)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (sizeInBytes != sizeof(int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  const int32_t splits = unpack(algo).splits;
  const int32_t id = splits > 1 ? 66 : 0;
  *static_cast<int32_t*>(buf) = attr == CUBLASLT_ALGO_CONFIG_ID ? id : splits;
  *sizeWritten = sizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  const Gemm gemm{as<Operation>(computeDesc), as<Layout>(Adesc), as<Layout>(Bdesc), as<Layout>(Cdesc),
                  as<Layout>(Ddesc)};
  if (const cublasStatus_t verdict = gemm.validate(); verdict != CUBLAS_STATUS_SUCCESS) return verdict;
  const Algorithm algorithm = unpack(algo);
  const Preference& promised = algorithm.promised;
  if (C != D && algorithm.out_of_place == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  // Before CUDA 13.1 Update 1, the scales must be aligned like the matrices.
  const std::array<const void*, 6> fp8_operands{A, B, C, D, gemm.operation.a_scale, gemm.operation.b_scale};
  if (gemm.a.is_fp8() &&
      !std::ranges::all_of(fp8_operands, [](const void* each) { return is_aligned(each, 16); }))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!is_aligned(A, promised.alignments[0]) || !is_aligned(B, promised.alignments[1]) ||
      !is_aligned(C, promised.alignments[2]) || !is_aligned(D, promised.alignments[3]) ||
      !is_aligned(gemm.operation.bias, 16) || !is_aligned(workspace, 256) ||
      workspaceSizeInBytes < promised.workspace_bytes ||
      !sim::is_device_memory(workspace, static_cast<int64_t>(workspaceSizeInBytes))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  sim::log_call("matmul");
  sim::note_matmul(stream);
  const cudaError_t status = sim::enqueue(stream, [=, gemm_scale = *static_cast<const float*>(alpha),
                                                   addend_scale = *static_cast<const float*>(beta)] {
    sim::spoil(workspace, static_cast<int64_t>(workspaceSizeInBytes), "cuBLASLt's workspace");
    if (const int fastest = sim::settings().fastest_algorithm; fastest >= 0 && algorithm.number != fastest)
      sim::pass_time(std::chrono::seconds(100));
    multiply(gemm, algorithm, gemm_scale, A, B, addend_scale, C, D);
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
