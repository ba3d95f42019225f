// The layouts are those that the PTX ISA gives for ldmatrix and for mma.m16n8k16 with floating-point types,
// where lane = 4 * group + member.
#include "tests/cuda_sim/tensor_cores.h"

#include <array>

#include "tests/cuda_sim/intrinsics.h"

namespace trainer::cuda {
namespace {

using cuda_sim::Exchange;
using cuda_sim::kCopyBytes;

void require_instructions() {
  ensure(cuda_sim::compiled_for().value_or(0) >= 80,
         "an instruction traps in code built below capability 8.0");
}

void require_shared_vector(const void* address) {
  require_instructions();
  ensure(cuda_sim::running.reachable[0].holds(address, kCopyBytes), "an address is outside shared memory");
  check_access(address, kCopyBytes, kCopyBytes);
}

void load_four(uint32_t (&words)[4], const void* address, bool transposed) {
  require_shared_vector(address);
  std::array<uint16_t, 8> own{};
  std::memcpy(own.data(), address, sizeof(own));
  const Exchange rows(own);
  const size_t group = cuda_sim::lane() / 4;
  const size_t first = 2 * (cuda_sim::lane() % 4);
  for (size_t matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](size_t row, size_t column) -> uint32_t {
      return transposed ? rows.from(8 * matrix + column)[row] : rows.from(8 * matrix + row)[column];
    };
    words[matrix] = element(group, first) | element(group, first + 1) << 16;
  }
}

// Element i of a lane's a is at row group + 8 * (i / 2 % 2) and column 2 * member + i % 2 + 8 * (i / 4).
// Element i of its b is at row 2 * member + i % 2 + 8 * (i / 2) and column group.
struct Factors {
  std::array<float, 8> a;
  std::array<float, 4> b;
};

// Element i of a lane's sums is at row group + 8 * (i / 2) and column 2 * member + i % 2.
template <typename T>
void multiply(float (&sums)[4], const uint32_t (&a)[4], const std::array<uint32_t, 2>& b) {
  require_instructions();
  const auto element = [](const auto& words, size_t i) {
    return to_float(T{static_cast<uint16_t>(words[i / 2] >> (16 * (i % 2)))});
  };
  Factors own{};
  for (size_t i = 0; i < own.a.size(); ++i) own.a[i] = element(a, i);
  for (size_t i = 0; i < own.b.size(); ++i) own.b[i] = element(b, i);
  const Exchange factors(own);
  const size_t group = cuda_sim::lane() / 4;
  const size_t first_column = 2 * (cuda_sim::lane() % 4);
  for (size_t member = 0; member < 4; ++member) {
    const auto left = factors.from(4 * group + member).a;
    for (size_t i = 0; i < 4; ++i) {
      const auto right = factors.from(4 * (first_column + i % 2) + member).b;
      for (size_t k = 0; k < 4; ++k) sums[i] += left[4 * (k / 2) + 2 * (i / 2) + k % 2] * right[k];
    }
  }
}

}  // namespace

void start_copy(void* to, const void* from, bool present) {
  static constexpr std::array<std::byte, kCopyBytes> kZeros{};
  require_shared_vector(to);
  if (present) check_access(from, kCopyBytes, kCopyBytes);
  cuda_sim::start_copy(to, present ? from : kZeros.data());
}

void wait_for_copies() { cuda_sim::wait_for_copies(); }

void load_matrices(uint32_t (&words)[4], const void* row) { load_four(words, row, false); }
void load_transposed_matrices(uint32_t (&words)[4], const void* row) { load_four(words, row, true); }

void mma(BFloat16 /*type*/, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  multiply<BFloat16>(sums, a, {b0, b1});
}

void mma(Float16 /*type*/, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  multiply<Float16>(sums, a, {b0, b1});
}

}  // namespace trainer::cuda
