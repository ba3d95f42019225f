// The functions of cuDNN and NVRTC that cudnn-frontend calls, which load their library at the first call.
#include <cudnn.h>
#include <nvrtc.h>

#include "cuda/shared_library.h"

namespace {

using trainer::cuda::SharedLibrary;

constexpr const char* kCudnnPackage = "cuDNN 9 for CUDA 13";
constexpr SharedLibrary kCudnn{"libcudnn.so.9", kCudnnPackage};
constexpr SharedLibrary kCudnnGraph{"libcudnn_graph.so.9", kCudnnPackage};
constexpr SharedLibrary kNvrtc{"libnvrtc.so.13", "NVRTC for CUDA 13"};

}  // namespace

// The parameters keep the names that NVIDIA's headers give them.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// cudnnGetVersion is the first cuDNN function to be called. cuDNN would abort the process if its graph
// library were missing, and would find no engine without NVRTC.
size_t cudnnGetVersion() {
  [[maybe_unused]] static const bool kLoaded = kCudnn.load() && kCudnnGraph.load() && kNvrtc.load();
  return kCudnn.call<cudnnGetVersion>(__func__);
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return kCudnn.call<cudnnGetErrorString>(__func__, status);
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  return kCudnn.call<cudnnGetLastErrorString>(__func__, message, max_size);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return kCudnn.call<cudnnCreate>(__func__, handle); }

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return kCudnn.call<cudnnDestroy>(__func__, handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return kCudnn.call<cudnnSetStream>(__func__, handle, streamId);
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* streamId) {
  return kCudnn.call<cudnnGetStream>(__func__, handle, streamId);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  return kCudnn.call<cudnnBackendCreateDescriptor>(__func__, descriptorType, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return kCudnn.call<cudnnBackendDestroyDescriptor>(__func__, descriptor);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return kCudnn.call<cudnnBackendFinalize>(__func__, descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void* arrayOfElements) {
  return kCudnn.call<cudnnBackendSetAttribute>(__func__, descriptor, attributeName, attributeType,
                                               elementCount, arrayOfElements);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t* elementCount,
                                       void* arrayOfElements) {
  return kCudnn.call<cudnnBackendGetAttribute>(__func__, descriptor, attributeName, attributeType,
                                               requestedElementCount, elementCount, arrayOfElements);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  return kCudnn.call<cudnnBackendExecute>(__func__, handle, executionPlan, variantPack);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char* name, int numHeaders,
                               const char* const* headers, const char* const* includeNames) {
  return kNvrtc.call<nvrtcCreateProgram>(__func__, prog, src, name, numHeaders, headers, includeNames);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  return kNvrtc.call<nvrtcDestroyProgram>(__func__, prog);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  return kNvrtc.call<nvrtcCompileProgram>(__func__, prog, numOptions, options);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t* ptxSizeRet) {
  return kNvrtc.call<nvrtcGetPTXSize>(__func__, prog, ptxSizeRet);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char* ptx) {
  return kNvrtc.call<nvrtcGetPTX>(__func__, prog, ptx);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  return kNvrtc.call<nvrtcGetCUBINSize>(__func__, prog, cubinSizeRet);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  return kNvrtc.call<nvrtcGetCUBIN>(__func__, prog, cubin);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t* logSizeRet) {
  return kNvrtc.call<nvrtcGetProgramLogSize>(__func__, prog, logSizeRet);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) {
  return kNvrtc.call<nvrtcGetProgramLog>(__func__, prog, log);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
