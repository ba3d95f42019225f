// A device made ready to run kernels: its stream, its workspace, and blocking copies to and from the host.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/device.h"
#include "core/kernels.h"
#include "trainer/selftest/matrix.h"

namespace trainer::selftest {

using Bytes = std::vector<std::byte>;

// Bytes of this value are a NaN in every floating-point type.
inline constexpr std::byte kPoison{0xff};

Bytes encode(const Matrix& values, DType dtype);
// `like` gives the type and shape.
Matrix decode(std::span<const std::byte> bytes, const Tensor& like);

// Limits for calls that leave attention alone.
KernelLimits limits_without_attention(DType precision, int64_t max_rows, int64_t max_width);

class KernelHarness {
 public:
  explicit KernelHarness(Device& device);

  // Keeps the present kernels if they have these limits, since a GPU is slow to prepare its plans.
  void prepare(const KernelLimits& limits);
  Kernels& kernels() { return *kernels_; }
  UpdateKernels& update_kernels() { return *update_kernels_; }
  Stream& stream() { return *stream_; }
  Device& device() { return device_; }

  Buffer upload(const Bytes& bytes);
  Bytes download(const Tensor& tensor);
  // Repeats `pattern`, which is no longer than the tensor, to its end.
  void fill(const Tensor& tensor, const Bytes& pattern);

 private:
  Device& device_;
  std::unique_ptr<Stream> stream_;
  KernelLimits limits_;
  Buffer workspace_;
  std::unique_ptr<Kernels> kernels_;
  std::shared_ptr<UpdateKernels> update_kernels_;
};

}  // namespace trainer::selftest
