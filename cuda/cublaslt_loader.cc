// cuBLASLt's functions, which load the library at their first call. It takes 200 MiB and a tenth of a second.
#include <cublasLt.h>

#include "cuda/shared_library.h"

namespace {

constexpr trainer::cuda::SharedLibrary kCublasLt{"libcublasLt.so.13", "cuBLAS for CUDA 13"};

}  // namespace

// The parameters keep the names that cublasLt.h gives them.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t cublasLtGetVersion() { return kCublasLt.call<cublasLtGetVersion>(__func__); }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return kCublasLt.call<cublasLtGetStatusString>(__func__, status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return kCublasLt.call<cublasLtCreate>(__func__, lightHandle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return kCublasLt.call<cublasLtDestroy>(__func__, lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return kCublasLt.call<cublasLtMatrixLayoutCreate>(__func__, matLayout, type, rows, cols, ld);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return kCublasLt.call<cublasLtMatrixLayoutDestroy>(__func__, matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return kCublasLt.call<cublasLtMatmulDescCreate>(__func__, matmulDesc, computeType, scaleType);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return kCublasLt.call<cublasLtMatmulDescDestroy>(__func__, matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return kCublasLt.call<cublasLtMatmulDescSetAttribute>(__func__, matmulDesc, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return kCublasLt.call<cublasLtMatmulPreferenceCreate>(__func__, pref);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return kCublasLt.call<cublasLtMatmulPreferenceDestroy>(__func__, pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return kCublasLt.call<cublasLtMatmulPreferenceSetAttribute>(__func__, pref, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  return kCublasLt.call<cublasLtMatmulAlgoGetHeuristic>(__func__, lightHandle, operationDesc, Adesc, Bdesc,
                                                        Cdesc, Ddesc, preference, requestedAlgoCount,
                                                        heuristicResultsArray, returnAlgoCount);
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                 cublasLtMatmulAlgoCapAttributes_t attr, void* buf,
                                                 size_t sizeInBytes, size_t* sizeWritten) {
  return kCublasLt.call<cublasLtMatmulAlgoCapGetAttribute>(__func__, algo, attr, buf, sizeInBytes,
                                                           sizeWritten);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void* buf,
                                                    size_t sizeInBytes, size_t* sizeWritten) {
  return kCublasLt.call<cublasLtMatmulAlgoConfigGetAttribute>(__func__, algo, attr, buf, sizeInBytes,
                                                              sizeWritten);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  return kCublasLt.call<cublasLtMatmul>(__func__, lightHandle, computeDesc, alpha, A, Adesc, B, Bdesc, beta,
                                        C, Cdesc, D, Ddesc, algo, workspace, workspaceSizeInBytes, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
