// Causal attention as cuDNN sees it. One file implements this, since cudnn-frontend is slow to compile.
#pragma once

#include <driver_types.h>

#include <array>
#include <memory>
#include <string>

#include "core/dtype.h"
#include "core/immovable.h"

namespace trainer::cuda {

// Always in the order [B, heads, T, head_size]. Strides count elements.
struct StridedShape {
  std::array<int64_t, 4> dims{};
  std::array<int64_t, 4> strides{};
};

// Each gradient is laid out like its tensor.
struct GraphSpec {
  DType dtype = DType::kBF16;
  StridedShape query;
  StridedShape key_value;
  StridedShape output;
  StridedShape stats;  // fp32
  float scale = 1;
  bool deterministic = true;
};

// All aligned to 16 bytes. The forward pass leaves out the gradients.
struct GraphOperands {
  void* query = nullptr;
  void* key = nullptr;
  void* value = nullptr;
  void* output = nullptr;
  void* stats = nullptr;
  void* output_grad = nullptr;
  void* query_grad = nullptr;
  void* key_grad = nullptr;
  void* value_grad = nullptr;
};

class AttentionGraphs : public Immovable {
 public:
  virtual int64_t workspace_bytes() const = 0;
  virtual void forward(const GraphOperands& operands, void* workspace) = 0;
  virtual void backward(const GraphOperands& operands, void* workspace) = 0;
};

// Takes seconds, and throws if cuDNN cannot run `spec` on the current GPU.
std::unique_ptr<AttentionGraphs> build_graphs(const GraphSpec& spec, cudaStream_t stream);

// The checks of `build_graphs` that need no GPU.
void validate_graphs(const GraphSpec& spec, int capability);

// Such as "cuDNN 9.19.0".
std::string cudnn_name();

}  // namespace trainer::cuda
