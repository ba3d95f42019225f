#include "core/device.h"

namespace trainer {

Tensor Buffer::view(DType dtype, int64_t rows, int64_t cols) const {
  const Tensor tensor{bytes_.device, bytes_.data, dtype, rows, cols};
  ensure(tensor.bytes() <= bytes_.bytes(), "a view exceeds its buffer");
  return tensor;
}

}  // namespace trainer
