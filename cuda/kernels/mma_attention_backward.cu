// Attention's gradients on tensor cores, by the two kernels and the formula of attention_backward.cu. A
// factor that all terms of a sum share is applied once, when the sum is written.
#include "core/arena.h"
#include "cuda/kernels/mma_attention.h"
#include "cuda/kernels/mma_attention_masks.cuh"
#include "cuda/kernels/mma_attention_tiles.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

// A step is the number of rows streamed at once. A block count is how many blocks must fit in the registers
// of one multiprocessor.
template <int D>
constexpr int kKeyStep = D <= 64    ? 64
                         : D <= 128 ? 32
                                    : 16;
template <int D>
constexpr int kQueryStep = kKeyStep<D>;
template <int D, bool kCausal>
constexpr int kQueryGradBlocks = kCausal && D <= 64 ? 3 : 2;
constexpr int kKeyGradBlocks = 2;
// The largest heads leave no shared memory for the queries' statistics, which are then read where they lie.
// Their keys' and values' gradients do not fit the registers together either, so each takes a launch.
template <int D>
constexpr bool kIsTight = D > 128;

enum class Wanted : uint8_t { kBoth, kKeys, kValues };

struct alignas(2 * sizeof(float)) QueryStats {
  float log2_sum_exp;
  float correction;
};

// The two queries whose columns a lane holds.
struct alignas(kVectorBytes) StatsPair {
  QueryStats of[2];
};

struct MmaGradients {
  __device__ QueryStats* stats_of(const AttentionProblem& problem, int sample, int head) const {
    return stats + (int64_t{sample} * problem.heads + head) * round_up(problem.length, kOwnedRows);
  }

  // Returns where the keys' gradient (`which` is 0) or the values' (1) goes, for the block that ends before
  // this query head.
  __device__ HeadView of_keys(const AttentionProblem& problem, int sample, int end_head, int which) const {
    const int head = which * problem.kv_heads + (end_head - 1) / problem.group_size();
    if (terms == nullptr) return problem.key(qkv, sample, head);
    return problem.view(terms, 2 * problem.kv_heads,
                        (end_head - 1) % problem.group_size() * problem.batch + sample, head);
  }

  void* output;
  void* qkv;
  QueryStats* stats;  // [B * heads, T padded to whole tiles]: written by the first kernel for the second
  // [group size, N, 2 * kv_heads * head_size], or null: each query head's term of the keys' and values'
  // gradients, if a block takes one query head instead of a whole group.
  void* terms;
  int heads_per_block;
};

template <typename T, int D>
using QueryGradTiles = MmaTiles<T, D, 2, kKeyStep<D>>;
template <typename T, int D>
using KeyGradTiles =
    MmaTiles<T, D, 2, kQueryStep<D>, kIsTight<D> ? 0 : 2 * sizeof(QueryStats) * kQueryStep<D>>;

// The lanes of a row call this together. A query beyond the end gets zeros, and so adds nothing to any key.
template <typename T, int D>
__device__ QueryStats query_stats(const AttentionProblem& problem, const MmaGradients& grads,
                                  const TileOwner& owner, int query) {
  const HeadView output = problem.view(problem.output, problem.heads, owner.sample, owner.head);
  const HeadView output_grad = problem.view(grads.output, problem.heads, owner.sample, owner.head);
  // Loads that are out of range are redirected, since branches around them would make each wait for the last.
  const int row = query < problem.length ? query : 0;
  const float log_sum_exp = load(problem.log_sum_exp + problem.stats_offset(owner.sample, owner.head) + row);
  float correction = 0;
#pragma unroll
  for (int first = 0; first < D; first += kRowLanes * kOctet) {
    const int column = first + thread_x() % kRowLanes * kOctet;
    const bool inside = column < problem.head_size;
    const auto values = load_pack<kOctet>(element_of<T>(output, row, inside ? column : 0));
    const auto value_grads = load_pack<kOctet>(element_of<T>(output_grad, row, inside ? column : 0));
    float sum = 0;
#pragma unroll
    for (int e = 0; e < kOctet; ++e) sum += values[e] * value_grads[e];
    correction += inside ? sum : 0;
  }
  correction = reduce_lanes<kRowLanes>(correction, Sum{});
  return query < problem.length ? QueryStats{kLog2E * log_sum_exp, correction} : QueryStats{};
}

// Turns scores into probabilities, and the gradients of the surviving probabilities into those of the scaled
// scores. `stats(j, i)` gives the statistics of a score's query.
template <int N, typename Stats>
__device__ void differentiate_softmax(const AttentionProblem& problem, Strip<N>& scores, Strip<N>& grads,
                                      Stats stats) {
  const float exponent_scale = problem.scale * kLog2E;
  scores.for_each([&](float& score, int j, int i) {
    const QueryStats query = stats(j, i);
    const float slope = problem.cap.slope(score);
    score = fast_exp2(score * exponent_scale - query.log2_sum_exp);
    grads.at[j][i] = slope * score * (problem.mask.scale() * grads.at[j][i] - query.correction);
  });
}

template <typename T, int D, bool kCausal>
__global__ void __launch_bounds__(kMmaThreads, kQueryGradBlocks<D, kCausal>)
    mma_query_grad_kernel(AttentionProblem problem, MmaGradients grads) {
  using Tiles = QueryGradTiles<T, D>;
  constexpr int kStep = kKeyStep<D>;
  if (kCausal) problem.assume_plainly_causal();
  const TileOwner owner(problem, problem.heads);
  const int first_owned = owner.query_tile() * kOwnedRows;
  const int first_query = first_owned + kStripRows * thread_y();
  start_fill(Tiles::owned(0), problem, problem.query(problem.qkv, owner.sample, owner.head), first_owned);
  start_fill(Tiles::owned(1), problem, problem.view(grads.output, problem.heads, owner.sample, owner.head),
             first_owned);
  int first_key = first_step(problem, owner, kStep);
  bool more = start_keys_and_values<Tiles>(problem, owner, 0, first_key);
  const int upper = first_query + lane_row();
  const QueryStats stats[2] = {query_stats<T, D>(problem, grads, owner, upper),
                               query_stats<T, D>(problem, grads, owner, upper + kOctet)};
  if (lane_column() == 0) {
    store(grads.stats_of(problem, owner.sample, owner.head) + upper, stats[0]);
    store(grads.stats_of(problem, owner.sample, owner.head) + upper + kOctet, stats[1]);
  }
  finish_fills();

  const LeftFactor<T, D> queries(Tiles::owned(0));
  const LeftFactor<T, D> output_grads(Tiles::owned(1));
  Strip<D> query_grads;
  for (int stage = 0; more; stage ^= 1, first_key += kStep) {
    more = start_keys_and_values<Tiles>(problem, owner, stage ^ 1, first_key + kStep);
    const ScoreWindow<kStep, Rows::kQueries> window{first_query, first_key};
    if (window.any_visible(problem.ranges, owner.sample)) {
      const Survivors<kStep> survivors(problem, owner.sample, owner.head, window);
      Strip<kStep> scores = queries.times_transposed(Tiles::streamed(stage, 0));
      Strip<kStep> score_grads = output_grads.times_transposed(Tiles::streamed(stage, 1));
      apply_cap(problem.cap, scores);
      window.hide(problem.ranges, owner.sample, scores);
      survivors.zero_the_rest(score_grads);
      differentiate_softmax(problem, scores, score_grads, [&](int /*j*/, int i) { return stats[i / 2]; });
      accumulate(score_grads, Tiles::streamed(stage, 0), query_grads);
    }
    finish_fills();
  }
  write_strip(query_grads, problem.scale, Tiles::owned(0), problem,
              problem.query(grads.qkv, owner.sample, owner.head), first_query);
}

// Here a row of scores is a key, and a column is a query.
template <typename T, int D, bool kCausal, Wanted kWanted>
__global__ void __launch_bounds__(kMmaThreads, kKeyGradBlocks)
    mma_key_value_grad_kernel(AttentionProblem problem, MmaGradients grads) {
  using Tiles = KeyGradTiles<T, D>;
  constexpr int kStep = kQueryStep<D>;
  if (kCausal) problem.assume_plainly_causal();
  const TileOwner owner(problem, problem.heads / grads.heads_per_block);
  const int first_owned = owner.rank * kOwnedRows;
  const int first_key = first_owned + kStripRows * thread_y();
  const int end_head = (owner.head + 1) * grads.heads_per_block;
  const int kv_head = (end_head - 1) / problem.group_size();
  const auto staged_stats = [](int stage) {
    return static_cast<StatsPair*>(Tiles::extra()) + stage * (kStep / 2);
  };
  // The steps run through the queries of each of the block's heads in turn.
  struct Step {
    int head;
    int first_query;
  };
  const auto start_step = [&](int stage, const Step& step) {
    start_fill(Tiles::streamed(stage, 0), problem, problem.query(problem.qkv, owner.sample, step.head),
               step.first_query);
    start_fill(Tiles::streamed(stage, 1), problem,
               problem.view(grads.output, problem.heads, owner.sample, step.head), step.first_query);
    if (const int pair = thread_in_block(); !kIsTight<D> && pair < kStep / 2) {
      start_copy(staged_stats(stage) + pair,
                 grads.stats_of(problem, owner.sample, step.head) + (step.first_query + 2 * pair), true);
    }
  };
  start_fill(Tiles::owned(0), problem, problem.key(problem.qkv, owner.sample, kv_head), first_owned);
  start_fill(Tiles::owned(1), problem, problem.value(problem.qkv, owner.sample, kv_head), first_owned);
  const Range seeing = problem.ranges.queries(owner.sample, first_owned, kOwnedRows);
  Step next{end_head - grads.heads_per_block, seeing.begin};
  start_step(0, next);
  finish_fills();

  const LeftFactor<T, D> keys(Tiles::owned(0));
  const LeftFactor<T, D> values(Tiles::owned(1));
  Strip<D> key_grads;
  Strip<D> value_grads;
  for (int stage = 0; next.head < end_head; stage ^= 1) {
    const Step step = next;
    next.first_query += kStep;
    if (next.first_query >= seeing.end) next = {step.head + 1, seeing.begin};
    if (next.head < end_head) start_step(stage ^ 1, next);
    const ScoreWindow<kStep, Rows::kKeys> window{step.first_query, first_key};
    if (window.any_visible(problem.ranges, owner.sample)) {
      const Survivors<kStep> survivors(problem, owner.sample, step.head, window);
      Strip<kStep> scores = keys.times_transposed(Tiles::streamed(stage, 0));
      Strip<kStep> score_grads;
      if constexpr (kWanted != Wanted::kValues)
        score_grads = values.times_transposed(Tiles::streamed(stage, 1));
      apply_cap(problem.cap, scores);
      window.hide(problem.ranges, owner.sample, scores);
      survivors.zero_the_rest(score_grads);
      const StatsPair* stats = kIsTight<D>
                                   ? reinterpret_cast<const StatsPair*>(
                                         grads.stats_of(problem, owner.sample, step.head) + step.first_query)
                                   : staged_stats(stage);
      differentiate_softmax(problem, scores, score_grads, [&](int j, int i) {
        return load(stats + (kRowLanes * j + thread_x() % kRowLanes)).of[i % 2];
      });
      survivors.zero_the_rest(scores);
      if constexpr (kWanted != Wanted::kKeys) accumulate(scores, Tiles::streamed(stage, 1), value_grads);
      if constexpr (kWanted != Wanted::kValues) accumulate(score_grads, Tiles::streamed(stage, 0), key_grads);
    }
    finish_fills();
  }
  if constexpr (kWanted != Wanted::kValues) {
    write_strip(key_grads, problem.scale, Tiles::owned(0), problem,
                grads.of_keys(problem, owner.sample, end_head, 0), first_key);
  }
  if constexpr (kWanted != Wanted::kKeys) {
    write_strip(value_grads, problem.mask.scale(), Tiles::owned(1), problem,
                grads.of_keys(problem, owner.sample, end_head, 1), first_key);
  }
}

// The first keys are seen by the most queries, so a grid of under two waves leaves multiprocessors idle.
int64_t most_blocks_to_split(const Gpu& gpu) { return int64_t{2} * kKeyGradBlocks * gpu.multiprocessors; }

int64_t key_blocks(const AttentionShape& shape) {
  return shape.batch * shape.kv_heads * ceil_div(shape.length, kOwnedRows);
}

struct BackwardWorkspace {
  // `term_rows` counts a row of a sample once for each key/value head.
  BackwardWorkspace(Arena& arena, const AttentionShape& shape, DType precision, int64_t term_rows)
      : stats(arena.take_bytes(int64_t{sizeof(QueryStats)} * shape.batch * shape.heads *
                               round_up(shape.length, kOwnedRows))),
        terms(arena.take(precision, shape.heads > shape.kv_heads ? shape.heads / shape.kv_heads : 0,
                         2 * term_rows * shape.head_size)) {}

  Tensor stats;
  Tensor terms;
};

}  // namespace

int64_t mma_attention_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  const int64_t blocks =
      limits.split_key_gradient ? std::min(key_blocks(limits.attention), most_blocks_to_split(gpu)) : 0;
  return layout_bytes<BackwardWorkspace>(limits.attention, DType::kBF16, blocks * kOwnedRows);
}

void mma_attention_backward(const Queue& queue, const Attention& args, const Tensor& output_grad,
                            const Tensor& qkv_grad, bool may_split) {
  const AttentionProblem problem(args);
  const AttentionShape& shape = args.shape;
  const int64_t term_rows = args.qkv.rows * shape.kv_heads;
  // A teacher's heads may have set the limits, and then the terms may not fit.
  const bool splits =
      may_split && shape.heads > shape.kv_heads && key_blocks(shape) <= most_blocks_to_split(queue.gpu) &&
      layout_bytes<BackwardWorkspace>(shape, problem.dtype, term_rows) <= queue.workspace.bytes();
  const auto workspace =
      lay_out<BackwardWorkspace>(queue.workspace, shape, problem.dtype, splits ? term_rows : 0);
  const Tensor& terms = workspace.terms;
  const MmaGradients grads{output_grad.data, qkv_grad.data, static_cast<QueryStats*>(workspace.stats.data),
                           terms.empty() ? nullptr : terms.data,
                           terms.empty() ? problem.heads / problem.kv_heads : 1};
  with_mma_head(problem, [&]<typename T, int D, bool kCausal>() {
    launch(queue, "differentiate attention by its queries on tensor cores",
           QueryGradTiles<T, D>::grid(problem, problem.heads), mma_query_grad_kernel<T, D, kCausal>, problem,
           grads);
    const auto by_keys = [&]<Wanted kWanted>() {
      launch(queue, "differentiate attention by its keys on tensor cores",
             KeyGradTiles<T, D>::grid(problem, problem.heads / grads.heads_per_block),
             mma_key_value_grad_kernel<T, D, kCausal, kWanted>, problem, grads);
    };
    if constexpr (kIsTight<D>) {
      by_keys.template operator()<Wanted::kKeys>();
      by_keys.template operator()<Wanted::kValues>();
    } else {
      by_keys.template operator()<Wanted::kBoth>();
    }
  });
  if (!terms.empty()) sum_into_columns(queue, terms, qkv_grad, shape.heads * shape.head_size);
}

}  // namespace trainer::cuda
