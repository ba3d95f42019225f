#include "core/arena.h"

namespace trainer {

Tensor Arena::take(DType dtype, int64_t rows, int64_t cols) {
  Tensor tensor{buffer_.device, nullptr, dtype, rows, cols};
  if (!counting_) tensor.data = buffer_.slice(used_, tensor.bytes()).data;
  used_ += round_up(tensor.bytes(), kAlignment);
  return tensor;
}

}  // namespace trainer
