// Attention's gradients. One kernel owns queries and one owns keys; both recompute the probabilities, so that
// every sum has a single owner and a fixed order.
//
// score_grad = scale * probability * (probability_grad - correction), where a query's correction is the dot
// product of its output and its output's gradient. A soft cap multiplies that by its slope.
#include "cuda/kernels/attention_tile.cuh"
#include "cuda/kernels/mma_attention.h"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kBackwardOperands = 3;

struct Gradients {
  void* output;
  void* qkv;
  float* corrections;  // [B * heads, T]: written by the first kernel for the second
};

template <int M>
__global__ void __launch_bounds__(kTileThreads, 1)
    query_grad_kernel(AttentionProblem problem, Gradients grads) {
  using Tile = Tiles<M>;
  const Tile tiles(problem, kBackwardOperands);
  const TileOwner owner(problem, problem.heads);
  const int kv_head = owner.head / problem.group_size();
  const int first_query = owner.query_tile() * Tile::kRows;
  float* queries = tiles.operand(0);
  float* output_grads = tiles.operand(1);
  float* streamed = tiles.operand(2);
  tiles.fill(queries, problem.query(problem.qkv, owner.sample, owner.head), first_query);
  tiles.fill(output_grads, problem.view(grads.output, problem.heads, owner.sample, owner.head), first_query);
  tiles.stream(streamed, problem.view(problem.output, problem.heads, owner.sample, owner.head), first_query);

  float correction[M];
  float log_sum_exp[M] = {};
#pragma unroll
  for (int i = 0; i < M; ++i) {
    correction[i] = tiles.row_dot(output_grads, streamed, i);
    if (first_query + Tile::row(i) >= problem.length) continue;
    const int64_t at = problem.stats_offset(owner.sample, owner.head) + first_query + Tile::row(i);
    log_sum_exp[i] = load(problem.log_sum_exp + at);
    if (thread_x() == 0) store(grads.corrections + at, correction[i]);
  }

  typename Tile::Sums query_grads;
  const Range seen = problem.ranges.keys(owner.sample, first_query, Tile::kRows);
  for (int first_key = seen.begin / Tile::kRows * Tile::kRows; first_key < seen.end;
       first_key += Tile::kRows) {
    tiles.draw(owner.sample, owner.head, first_query, first_key);
    tiles.stream(streamed, problem.value(problem.qkv, owner.sample, kv_head), first_key);
    typename Tile::Scores score_grads = tiles.dot(output_grads, streamed);
    Tile::for_each_score(
        [&](int i, int j) { score_grads.at[i][j] *= tiles.dropout_factor(Tile::row(i), Tile::column(j)); });
    tiles.stream(streamed, problem.key(problem.qkv, owner.sample, kv_head), first_key);
    const typename Tile::Scores scores = tiles.dot(queries, streamed);
    Tile::for_each_score([&](int i, int j) {
      const bool visible =
          problem.ranges.keys(owner.sample, first_query + Tile::row(i)).holds(first_key + Tile::column(j));
      const float score = problem.cap.apply(scores.at[i][j]);
      const float probability = visible ? fast_exp(score * problem.scale - log_sum_exp[i]) : 0.0F;
      score_grads.at[i][j] =
          problem.scale * problem.cap.slope(score) * probability * (score_grads.at[i][j] - correction[i]);
    });
    tiles.accumulate(score_grads, streamed, query_grads);
  }
  tiles.write(query_grads, problem.query(grads.qkv, owner.sample, owner.head), first_query);
}

// Here a row of scores is a key, and a column is a query.
template <int M>
__global__ void __launch_bounds__(kTileThreads, 1)
    key_value_grad_kernel(AttentionProblem problem, Gradients grads) {
  using Tile = Tiles<M>;
  const Tile tiles(problem, kBackwardOperands);
  const TileOwner owner(problem, problem.kv_heads);
  const int first_key = owner.rank * Tile::kRows;
  float* keys = tiles.operand(0);
  float* values = tiles.operand(1);
  float* streamed = tiles.operand(2);
  tiles.fill(keys, problem.key(problem.qkv, owner.sample, owner.head), first_key);
  tiles.fill(values, problem.value(problem.qkv, owner.sample, owner.head), first_key);

  typename Tile::Sums key_grads;
  typename Tile::Sums value_grads;
  const Range seeing = problem.ranges.queries(owner.sample, first_key, Tile::kRows);
  for (int head = owner.head * problem.group_size(); head < (owner.head + 1) * problem.group_size(); ++head) {
    for (int first_query = seeing.begin; first_query < seeing.end; first_query += Tile::kRows) {
      const auto query_stat = [&](const float* stats, int j) {
        const int query = first_query + Tile::column(j);
        return query < problem.length ? load(stats + problem.stats_offset(owner.sample, head) + query) : 0.0F;
      };
      tiles.draw(owner.sample, head, first_query, first_key);
      tiles.stream(streamed, problem.query(problem.qkv, owner.sample, head), first_query);
      typename Tile::Scores probabilities = tiles.dot(keys, streamed);
      tiles.stream(streamed, problem.view(grads.output, problem.heads, owner.sample, head), first_query);
      typename Tile::Scores score_grads = tiles.dot(values, streamed);
      Tile::for_each_score([&](int i, int j) {
        const int query = first_query + Tile::column(j);
        const float score = problem.cap.apply(probabilities.at[i][j]);
        const float exponent = score * problem.scale - query_stat(problem.log_sum_exp, j);
        const bool visible = problem.ranges.keys(owner.sample, query).holds(first_key + Tile::row(i));
        const float probability = visible && query < problem.length ? fast_exp(exponent) : 0.0F;
        const float kept = tiles.dropout_factor(Tile::column(j), Tile::row(i));
        score_grads.at[i][j] = problem.scale * problem.cap.slope(score) * probability *
                               (kept * score_grads.at[i][j] - query_stat(grads.corrections, j));
        probabilities.at[i][j] = probability * kept;
      });
      tiles.accumulate(probabilities, streamed, value_grads);

      // The queries come twice, because a fourth operand would not fit every GPU's shared memory.
      tiles.stream(streamed, problem.query(problem.qkv, owner.sample, head), first_query);
      tiles.accumulate(score_grads, streamed, key_grads);
    }
  }
  tiles.write(key_grads, problem.key(grads.qkv, owner.sample, owner.head), first_key);
  tiles.write(value_grads, problem.value(grads.qkv, owner.sample, owner.head), first_key);
}

}  // namespace

int64_t attention_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  const AttentionShape& shape = limits.attention;
  return std::max(kFloatBytes * shape.batch * shape.heads * shape.length,
                  mma_attention_workspace_bytes(gpu, limits));
}

void attention_backward(const Queue& queue, const Attention& args, const Tensor& output_grad,
                        const Tensor& qkv_grad, bool may_split) {
  if (mma_attention_accepts(queue.gpu, args, output_grad, qkv_grad)) {
    mma_attention_backward(queue, args, output_grad, qkv_grad, may_split);
    return;
  }
  const AttentionProblem problem(args);
  const Gradients grads{output_grad.data, qkv_grad.data, queue.scratch<float>(args.log_sum_exp.size())};
  with_tile_height(queue.gpu, problem, kBackwardOperands, [&]<int M>() {
    launch(queue, "differentiate attention by its queries",
           Tiles<M>::grid(problem, problem.heads, kBackwardOperands), query_grad_kernel<M>, problem, grads);
    launch(queue, "differentiate attention by its keys",
           Tiles<M>::grid(problem, problem.kv_heads, kBackwardOperands), key_value_grad_kernel<M>, problem,
           grads);
  });
}

}  // namespace trainer::cuda
