#include "core/arena.h"

namespace trainer {

// The CUDA simulator replaces this function, and maps each tensor at an address of its own, so that it can
// tell an overrun from an access to the next tensor. No address may therefore be derived from a neighbour's.
[[gnu::weak]] void* address_of_part(const Tensor& part) { return part.data; }

Tensor Arena::take(DType dtype, int64_t rows, int64_t cols) {
  Tensor tensor{buffer_.device, nullptr, dtype, rows, cols};
  if (!counting_) tensor.data = address_of_part(buffer_.slice(used_, tensor.bytes()));
  used_ += round_up(tensor.bytes(), kAlignment);
  return tensor;
}

}  // namespace trainer
