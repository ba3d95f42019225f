#include "trainer/selftest/kernel_harness.h"

#include <algorithm>

#include "core/update/kernels.h"

namespace trainer::selftest {

Bytes encode(const Matrix& values, DType dtype) {
  Bytes bytes(values.size() * size_of(dtype));
  store(values, {nullptr, bytes.data(), dtype, values.rows, values.cols});
  return bytes;
}

Matrix decode(std::span<const std::byte> bytes, const Tensor& like) {
  ensure(std::ssize(bytes) == like.bytes(), "bytes were decoded as a tensor of another size");
  return load({nullptr, const_cast<std::byte*>(bytes.data()), like.dtype, like.rows, like.cols});
}

KernelLimits limits_without_attention(DType precision, int64_t max_rows, int64_t max_width) {
  // Allowing dropout spares a GPU from building cuDNN's plans.
  return {.precision = precision,
          .max_rows = max_rows,
          .max_width = max_width,
          .attention = {.batch = 1, .length = 1, .heads = 1, .kv_heads = 1, .head_size = 8},
          .attention_dropout = true};
}

KernelHarness::KernelHarness(Device& device)
    : device_(device),
      stream_(device.create_stream(StreamRole::kCompute)),
      update_kernels_(device.create_update_kernels(*stream_)) {}

void KernelHarness::prepare(const KernelLimits& limits) {
  if (kernels_ != nullptr && limits == limits_) return;
  kernels_.reset();
  workspace_ = {};
  if (const int64_t bytes = device_.workspace_bytes(limits); bytes > 0) {
    workspace_ = device_.allocate(bytes, MemoryKind::kDevice);
    fill(workspace_.bytes(), Bytes(std::min(bytes, kMebibyte), kPoison));
  }
  kernels_ = device_.create_kernels(*stream_, workspace_.bytes(), limits);
  limits_ = limits;
}

Buffer KernelHarness::upload(const Bytes& bytes) {
  Buffer buffer = device_.allocate(std::ssize(bytes), MemoryKind::kDevice);
  fill(buffer.bytes(), bytes);
  return buffer;
}

Bytes KernelHarness::download(const Tensor& tensor) {
  Bytes bytes(tensor.bytes());
  stream_->copy(tensor.as_bytes(), host_tensor(bytes.data(), std::ssize(bytes)));
  stream_->synchronize();
  return bytes;
}

void KernelHarness::fill(const Tensor& tensor, const Bytes& pattern) {
  const Tensor all = tensor.as_bytes();
  stream_->copy(host_tensor(pattern.data(), std::ssize(pattern)), all.slice(0, std::ssize(pattern)));
  for (int64_t filled = std::ssize(pattern); filled < all.size(); filled *= 2) {
    const int64_t count = std::min(filled, all.size() - filled);
    stream_->copy(all.slice(0, count), all.slice(filled, count));
  }
  stream_->synchronize();
}

}  // namespace trainer::selftest
