// Token and position embeddings, and their gradients.
#include "core/positions.h"
#include "cuda/kernels/dropout.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

// A shard of the embedding table, which holds the rows of the ids from `first_token` on.
template <typename T>
struct TokenTable {
  TokenTable(const Tensor& table, int64_t first)
      : data(table.as<T>()), first_token(first), rows(table.rows), width(table.cols) {}

  // Returns null for a token that is not in this shard.
  __device__ T* row(int32_t token) const {
    const int64_t index = token - first_token;
    return index >= 0 && index < rows ? data + index * width : nullptr;
  }

  T* data;
  int64_t first_token;
  int64_t rows;
  int64_t width;
};

template <typename T, int N>
__global__ void embedding_kernel(const int32_t* tokens, TokenTable<T> token_table, const T* position_table,
                                 Positions positions, RowDropout dropout, T* output, int64_t first_row,
                                 int64_t rows) {
  const int64_t row = row_index();
  if (row >= rows) return;
  const int64_t width = token_table.width;
  const T* token = token_table.row(load(tokens + first_row + row));
  const int64_t position = positions.of(first_row + row);
  for (int64_t column = int64_t{thread_x()} * N; column < width; column += int64_t{kWarpSize} * N) {
    Floats<N> sum = widen(token != nullptr ? load_pack<N>(token + column) : Pack<T, N>{});
    if (position_table != nullptr) sum += load_pack<N>(position_table + position * width + column);
    store_pack(output + row * width + column, narrow<T>(dropout.apply(sum, row, column)));
  }
}

// The gradient of all N rows, which is zero outside the slice that is held.
template <typename T>
struct OutputGrad {
  __device__ bool holds(int64_t row) const { return row >= first_held && row < end_held; }

  template <int N>
  __device__ Pack<T, N> read(int64_t row, int64_t column) const {
    return holds(row) ? load_pack<N>(data + (row - first_held) * width + column) : Pack<T, N>{};
  }
  template <int N>
  __device__ Floats<N> dropped(const Pack<T, N>& pack, int64_t row, int64_t column) const {
    return holds(row) ? dropout.apply(pack, row - first_held, column) : Floats<N>{};
  }

  const T* data;
  RowDropout dropout;
  int64_t rows;
  int64_t width;
  int64_t first_held;
  int64_t end_held;
};

constexpr int kRowBatch = 4;  // Rows that a thread has in flight.

// Calls `use(i, gradient of row_of(i))` for each i below `count`, in order.
template <int N, typename T, typename RowOf, typename Use>
__device__ void for_each_gradient(const OutputGrad<T>& grad, int64_t column, int count, RowOf row_of,
                                  Use use) {
  for (int first = 0; first < count; first += kRowBatch) {
    Pack<T, N> packs[kRowBatch] = {};
#pragma unroll
    for (int i = 0; i < kRowBatch; ++i) {
      if (first + i < count) packs[i] = grad.template read<N>(row_of(first + i), column);
    }
#pragma unroll
    for (int i = 0; i < kRowBatch; ++i) {
      if (first + i < count) use(first + i, grad.dropped(packs[i], row_of(first + i), column));
    }
  }
}

template <typename T, int N>
__global__ void position_grad_kernel(OutputGrad<T> grad, int samples, int64_t length, float* table_grad) {
  const int64_t at = item_index() * N;
  const int64_t position = at / grad.width;
  if (position >= length) return;
  Floats<N> sum{};
  for_each_gradient<N>(
      grad, at % grad.width, samples, [&](int sample) { return sample * length + position; },
      [&](int /*sample*/, const Floats<N>& values) { sum += values; });
  add_pack(table_grad + at, sum);
}

// Sums the position embeddings' gradient when samples hold several documents. A thread visits each document
// of a sample, from the last to the first.
template <typename T, int N>
__global__ void document_position_grad_kernel(OutputGrad<T> grad, const int32_t* document_starts,
                                              int64_t length, int64_t positions, float* table_grad) {
  const int64_t at = item_index() * N;
  const int64_t position = at / grad.width;
  const int64_t column = at % grad.width;
  if (position >= positions) return;
  Floats<N> sum{};
  for (int64_t first = 0; first < grad.rows; first += length) {
    for (int64_t end = length; end > position;) {
      const int64_t start = load(document_starts + first + end - 1);
      const int64_t row = first + start + position;
      if (start + position < end) sum += grad.dropped(grad.template read<N>(row, column), row, column);
      end = start;
    }
  }
  add_pack(table_grad + at, sum);
}

// The rows, sorted by token, are cut into equal segments, so that a frequent token costs no more than others.
// The segment where a token starts adds to the table. Each later one leaves a carry for a second kernel.
constexpr int kSegmentRows = kWarpSize;
constexpr int32_t kNoToken = -1;

struct Carries {
  float* sums;      // [segments, C]
  int32_t* tokens;  // [segments]: the token that a segment continues, or kNoToken
  int64_t segments;
};

template <typename T, int N>
__global__ void token_grad_kernel(OutputGrad<T> grad, const int32_t* tokens, const int32_t* rows_by_token,
                                  Carries carries, TokenTable<float> table_grad) {
  const int64_t first = int64_t{block_index()} * kSegmentRows;
  const int count = static_cast<int>(std::min(grad.rows - first, int64_t{kSegmentRows}));
  auto* segment_rows = static_cast<int32_t*>(shared_memory());
  int32_t* segment_tokens = segment_rows + kSegmentRows;
  if (thread_x() < count) {
    const int32_t row = load(rows_by_token + first + thread_x());
    store(segment_rows + thread_x(), row);
    store(segment_tokens + thread_x(), load(tokens + row));
  }
  int32_t earlier = kNoToken;
  if (first > 0) earlier = load(tokens + load(rows_by_token + first - 1));
  __syncthreads();
  if (load(segment_tokens) != earlier) earlier = kNoToken;
  if (thread_x() == 0) store(carries.tokens + block_index(), earlier);

  for (int64_t column = int64_t{thread_x()} * N; column < grad.width; column += int64_t{threads_x()} * N) {
    Floats<N> sum{};
    for_each_gradient<N>(
        grad, column, count, [&](int i) { return int64_t{load(segment_rows + i)}; },
        [&](int i, const Floats<N>& values) {
          sum += values;
          const int32_t token = load(segment_tokens + i);
          if (i + 1 < count && load(segment_tokens + i + 1) == token) return;
          if (token == earlier) {
            store_pack(carries.sums + block_index() * grad.width + column, sum);
          } else if (float* sums = table_grad.row(token)) {
            add_pack(sums + column, sum);
          }
          sum = {};
        });
  }
}

// The first of a token's carries gathers them all.
__global__ void add_carries_kernel(Carries carries, TokenTable<float> table_grad) {
  const int64_t width = table_grad.width;
  const int64_t first = item_index() / width;
  const int64_t column = item_index() % width;
  if (first >= carries.segments) return;
  const int32_t token = load(carries.tokens + first);
  if (token == kNoToken || load(carries.tokens + first - 1) == token || table_grad.row(token) == nullptr)
    return;
  int64_t last = first;
  for (int64_t beyond = carries.segments; beyond - last > 1;) {
    const int64_t middle = (last + beyond) / 2;
    if (load(carries.tokens + middle) == token) {
      last = middle;
    } else {
      beyond = middle;
    }
  }
  Floats<1> sum{};
#pragma unroll 16
  for (int64_t segment = first; segment <= last; ++segment)
    sum += load_pack<1>(carries.sums + segment * width + column);
  add_pack(table_grad.row(token) + column, sum);
}

}  // namespace

int64_t embedding_workspace_bytes(const KernelLimits& limits) {
  return kFloatBytes * ceil_div(limits.max_rows, kSegmentRows) * (limits.max_width + 1);
}

void embedding_forward(const Queue& queue, const EmbeddingForward& args) {
  const Tensor& output = args.output;
  with_pack(output.cols, {output, args.token_table, args.position_table}, [&]<typename T, int N>() {
    launch(queue, "look up embeddings", warp_per_row(output.rows), embedding_kernel<T, N>,
           args.tokens.as<int32_t>(), TokenTable<T>(args.token_table, args.first_token),
           args.position_table.as<T>(), Positions(args.document_starts, args.tokens.cols),
           RowDropout(args.dropout, output), output.as<T>(), args.first_row, output.rows);
  });
}

void embedding_backward(const Queue& queue, const EmbeddingBackward& args) {
  const int64_t width = args.output_grad.cols;
  const int64_t length = args.tokens.cols;
  const int64_t segments = ceil_div(args.tokens.size(), kSegmentRows);
  auto* scratch = queue.scratch<float>(segments * (width + 1));
  const Carries carries{scratch, reinterpret_cast<int32_t*>(scratch + segments * width), segments};
  const TokenTable<float> token_table_grad(args.token_table_grad, args.first_token);
  with_pack(
      width, {args.output_grad, args.token_table_grad, args.position_table_grad}, [&]<typename T, int N>() {
        const OutputGrad<T> grad{args.output_grad.as<T>(), RowDropout(args.dropout, args.output_grad),
                                 args.tokens.size(),       width,
                                 args.first_row,           args.first_row + args.output_grad.rows};
        const int64_t used = std::min(length, args.position_table_grad.rows);
        const Grid positions = thread_per_item(used * width / N);
        if (args.document_starts.empty()) {
          launch(queue, "sum position gradients", positions, position_grad_kernel<T, N>, grad,
                 static_cast<int>(args.tokens.rows), length, args.position_table_grad.as<float>());
        } else {
          launch(queue, "sum position gradients by document", positions, document_position_grad_kernel<T, N>,
                 grad, args.document_starts.as<int32_t>(), length, used,
                 args.position_table_grad.as<float>());
        }
        if (args.token_table_grad.empty()) return;
        launch(
            queue, "sum token gradients",
            {segments, threads_for(width / N, kBlockThreads), 1, int64_t{sizeof(int32_t)} * 2 * kSegmentRows},
            token_grad_kernel<T, N>, grad, args.tokens.as<int32_t>(), args.rows_by_token.as<int32_t>(),
            carries, token_table_grad);
      });
  if (args.token_table_grad.empty()) return;
  launch(queue, "gather token gradients", thread_per_item(segments * width), add_carries_kernel, carries,
         token_table_grad);
}

}  // namespace trainer::cuda
