// Lays tensors out one after another in a buffer, or only counts the bytes that this would take.
#pragma once

#include "core/tensor.h"

namespace trainer {

class Arena {
 public:
  // cuBLASLt's heuristics assume this alignment of every operand.
  static constexpr int64_t kAlignment = 256;

  // A counting arena: its tensors have shapes but no memory.
  Arena() = default;
  explicit Arena(const Tensor& buffer) : buffer_(buffer.as_bytes()), counting_(buffer.data == nullptr) {}

  Tensor take(DType dtype, int64_t rows, int64_t cols = 1);
  Tensor take_bytes(int64_t bytes) { return take(DType::kU8, bytes); }
  int64_t used() const { return used_; }

 private:
  Tensor buffer_;
  bool counting_ = true;
  int64_t used_ = 0;
};

// A layout is a struct of tensors whose constructor takes them from the arena it is given first.
template <typename Layout, typename... Args>
Layout lay_out(const Tensor& buffer, const Args&... args) {
  Arena arena(buffer);
  return Layout(arena, args...);
}

template <typename Layout, typename... Args>
int64_t layout_bytes(const Args&... args) {
  Arena arena;
  [[maybe_unused]] const Layout layout(arena, args...);
  return arena.used();
}

}  // namespace trainer
