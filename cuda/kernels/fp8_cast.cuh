// The rounding to FP8, for any kernel to fuse. The scale needs the whole matrix's largest magnitude, so it
// takes two passes. The kernel first runs without writing its values, and notes their maxima. The second pass
// works the values out again, rounds them, and writes the codes in both orders.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"
#include "cuda/kernels/submatrix.cuh"

namespace trainer::cuda {

struct Largest {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

// Returns kMaxima bits of floats, which are zeros by the time that the next kernel starts.
inline int32_t* cleared_maxima(const Queue& queue) {
  void* maxima = queue.workspace.slice(queue.workspace.bytes() - kMaximaBytes, kMaximaBytes).data;
  check(cudaMemsetAsync(maxima, 0, kMaximaBytes, queue.stream), "clear maxima");
  return static_cast<int32_t*>(maxima);
}

// Returns where the first pass writes its values, if it does.
inline Tensor unless_replaced(const Tensor& values, const Fp8Codes& rounded) {
  return rounded.replaces_values ? Tensor{} : values;
}

class LargestMagnitude {
 public:
  template <typename T, int N>
  __device__ void include(const Pack<T, N>& pack) {
    // Only bf16 is ever rounded to FP8.
    if constexpr (std::is_same_v<T, BFloat16>) {
#pragma unroll
      for (int i = 0; i < N; ++i) bits_ = Largest{}(bits_, Fp8Codec::magnitude_of(pack[i]));
    }
  }

  // Includes a pack, and stores it at this offset of the optional output.
  template <typename T, int N>
  __device__ void write(T* output, int64_t offset, const Pack<T, N>& pack) {
    include(pack);
    if (output != nullptr) store_pack(output + offset, pack);
  }
  template <typename T, int N>
  __device__ void write(const Columns<T>& output, const Cell& cell, const Pack<T, N>& pack) {
    write(output.data, cell.row * output.stride + cell.column, pack);
  }

  // Whole warps call this. They spread over the optional maxima, since atomics on one address would take
  // turns. The maximum of integers does not depend on their order.
  __device__ void publish(int32_t* maxima) const {
    if (maxima == nullptr) return;
    const uint32_t largest = reduce_lanes(bits_, Largest{});
    const int64_t thread = (int64_t{block_index()} * threads_y() + thread_y()) * threads_x() + thread_x();
    if (thread % kWarpSize == 0)
      atomic_max(maxima + thread / kWarpSize % kMaxima, static_cast<int32_t>(largest));
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr int kCastValues = 8;  // The bf16 values in one vector.
inline constexpr int kCastSide = 128;

// A source of values has `kParts`, and returns these for a cell. The matrix's columns fall into that many
// equal parts, and the cell lies in each of them.
template <int kParts>
struct CastValues {
  Pack<BFloat16, kCastValues> parts[kParts];
};

struct CastProblem {
  Fp8Format format;
  int64_t rows;
  int64_t columns;  // Those of one part.
  const int32_t* maxima;
  uint8_t* codes;
  uint8_t* transposed;
  int64_t padded_rows;
  float* scale;
};

// Lanes that transpose read rows 16 apart, so each such band starts one bank further on.
__host__ __device__ constexpr int cast_tile_offset(int row, int column) {
  return row * kCastSide + row / kVectorBytes * 4 + column;
}

// Writes a block's tile of codes to the rows of `transposed`, from `first_row`.
__device__ inline void write_transposed(const CastProblem& args, const uint8_t* tile, const Cell& corner,
                                        int64_t first_row) {
  for (int index = thread_x(); index < kCastSide * kCastSide / kVectorBytes; index += kBlockThreads) {
    const int row = index % (kCastSide / kVectorBytes) * kVectorBytes;
    const int column = index / (kCastSide / kVectorBytes);
    if (corner.row + row >= args.padded_rows || corner.column + column >= args.columns) continue;
    const auto word = [&](int first) {
      uint32_t bytes = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        bytes |= uint32_t{load(tile + cast_tile_offset(row + first + i, column))} << (8 * i);
      return bytes;
    };
    const int64_t at = (first_row + corner.column + column) * args.padded_rows + corner.row + row;
    store(reinterpret_cast<uint4*>(args.transposed + at), uint4{word(0), word(4), word(8), word(12)});
  }
}

// Each block rounds one square tile of each part, and transposes it through shared memory.
template <typename Source>
__global__ void fp8_cast_kernel(Source source, CastProblem args) {
  uint32_t largest = 0;
  for (int i = thread_x(); i < kMaxima; i += kBlockThreads)
    largest = Largest{}(largest, static_cast<uint32_t>(load(args.maxima + i)));
  const float scale = Fp8Codec(args.format).scale_for(reduce_x(largest, Largest{}));
  if (item_index() == 0) store(args.scale, scale);
  const float factor = 1.0F / scale;

  const auto across = static_cast<int>((args.columns + kCastSide - 1) / kCastSide);
  const Cell corner{int64_t{block_index() / across} * kCastSide, int64_t{block_index() % across} * kCastSide};
  const auto tile = [](int part) {
    return shared_after_reduce<uint8_t>() + cast_tile_offset(part * kCastSide, 0);
  };
#pragma unroll 2
  for (int index = thread_x(); index < kCastSide * kCastSide / kCastValues; index += kBlockThreads) {
    const int row = index / (kCastSide / kCastValues);
    const int column = index % (kCastSide / kCastValues) * kCastValues;
    const Cell cell{corner.row + row, corner.column + column};
    const bool present = cell.row < args.rows && cell.column < args.columns;
    const auto values = present ? source(cell) : CastValues<Source::kParts>{};
#pragma unroll
    for (int part = 0; part < Source::kParts; ++part) {
      const auto pair = [&](int first) {
        return round_pair(args.format, values.parts[part][first] * factor,
                          values.parts[part][first + 1] * factor);
      };
      const auto word = [&](int first) { return present ? pair(first) | pair(first + 2) << 16 : 0; };
      const uint2 words{word(0), word(4)};
      const int64_t at = (cell.row * Source::kParts + part) * args.columns + cell.column;
      if (present && args.codes != nullptr) store(reinterpret_cast<uint2*>(args.codes + at), words);
      auto* staged = reinterpret_cast<uint32_t*>(tile(part) + cast_tile_offset(row, column));
      store(staged, words.x);
      store(staged + 1, words.y);
    }
  }
  if (args.transposed == nullptr) return;
  __syncthreads();
#pragma unroll 1
  for (int part = 0; part < Source::kParts; ++part)
    write_transposed(args, tile(part), corner, part * args.columns);
}

// Runs the second pass, for a matrix of the shape of `values`. The source reads the optional `inputs`.
template <typename Source>
void round_to_fp8(const Queue& queue, const Source& source, std::initializer_list<Tensor> inputs,
                  const Tensor& values, const int32_t* maxima, const Fp8Codes& rounded) {
  const int64_t columns = values.cols / Source::kParts;
  ensure(values.dtype == DType::kBF16 && columns % kCastValues == 0 && values.cols % kFp8Multiple == 0 &&
             std::all_of(inputs.begin(), inputs.end(), is_vector_aligned) &&
             is_vector_aligned(rounded.codes) && is_vector_aligned(rounded.transposed),
         "FP8 needs rows of whole vectors");
  launch(queue, "round to FP8",
         {ceil_div(values.rows, kCastSide) * ceil_div(columns, kCastSide), kBlockThreads, 1,
          kReduceBytes + cast_tile_offset(Source::kParts * kCastSide, 0)},
         fp8_cast_kernel<Source>, source,
         CastProblem{rounded.format, values.rows, columns, maxima, rounded.codes.as<uint8_t>(),
                     rounded.transposed.as<uint8_t>(), rounded.transposed.cols, rounded.scale.as<float>()});
}

// Runs the second pass on values that the first one wrote.
void round_stored(const Queue& queue, const Tensor& values, const int32_t* maxima, const Fp8Codes& rounded);

}  // namespace trainer::cuda
