// Attention with an online softmax, so that a whole row of scores is never stored.
#include "cuda/kernels/attention_tile.cuh"
#include "cuda/kernels/mma_attention.h"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kForwardOperands = 2;

template <int M>
__global__ void __launch_bounds__(kTileThreads, 2) attention_kernel(AttentionProblem problem) {
  using Tile = Tiles<M>;
  const Tile tiles(problem, kForwardOperands);
  const TileOwner owner(problem, problem.heads);
  const int kv_head = owner.head / problem.group_size();
  const int first_query = owner.query_tile() * Tile::kRows;
  float* queries = tiles.operand(0);
  float* streamed = tiles.operand(1);
  tiles.fill(queries, problem.query(problem.qkv, owner.sample, owner.head), first_query);

  typename Tile::Sums output;
  float peak[M];
  float sum[M] = {};  // This thread's share of exp(score - peak).
#pragma unroll
  for (int i = 0; i < M; ++i) peak[i] = kLowest;

  const Range seen = problem.ranges.keys(owner.sample, first_query, Tile::kRows);
  for (int first_key = seen.begin / Tile::kRows * Tile::kRows; first_key < seen.end;
       first_key += Tile::kRows) {
    tiles.draw(owner.sample, owner.head, first_query, first_key);
    tiles.stream(streamed, problem.key(problem.qkv, owner.sample, kv_head), first_key);
    typename Tile::Scores scores = tiles.dot(queries, streamed);
#pragma unroll
    for (int i = 0; i < M; ++i) {
      float new_peak = peak[i];
#pragma unroll
      for (int j = 0; j < M; ++j) {
        const bool visible =
            problem.ranges.keys(owner.sample, first_query + Tile::row(i)).holds(first_key + Tile::column(j));
        scores.at[i][j] = visible ? problem.cap.apply(scores.at[i][j]) * problem.scale : kMinusInfinity;
        new_peak = fmaxf(new_peak, scores.at[i][j]);
      }
      new_peak = reduce_lanes<kTileSide>(new_peak, Maximum{});
      const float shrink = fast_exp(peak[i] - new_peak);
      peak[i] = new_peak;
      sum[i] *= shrink;
      Tile::scale_row(output, i, shrink);
    }
    Tile::for_each_score([&](int i, int j) {
      const float weight = fast_exp(scores.at[i][j] - peak[i]);
      sum[i] += weight;
      scores.at[i][j] = weight * tiles.dropout_factor(Tile::row(i), Tile::column(j));
    });
    tiles.stream(streamed, problem.value(problem.qkv, owner.sample, kv_head), first_key);
    tiles.accumulate(scores, streamed, output);
  }

#pragma unroll
  for (int i = 0; i < M; ++i) {
    const float total = reduce_lanes<kTileSide>(sum[i], Sum{});
    Tile::scale_row(output, i, 1.0F / total);
    const int query = first_query + Tile::row(i);
    if (thread_x() == 0 && query < problem.length) {
      store(problem.log_sum_exp + problem.stats_offset(owner.sample, owner.head) + query,
            peak[i] + logf(total));
    }
  }
  tiles.write(output, problem.view(problem.output, problem.heads, owner.sample, owner.head), first_query);
}

}  // namespace

void attention_forward(const Queue& queue, const Attention& args) {
  if (mma_attention_accepts(queue.gpu, args)) {
    mma_attention_forward(queue, args);
    return;
  }
  const AttentionProblem problem(args);
  with_tile_height(queue.gpu, problem, kForwardOperands, [&]<int M>() {
    launch(queue, "apply attention", Tiles<M>::grid(problem, problem.heads, kForwardOperands),
           attention_kernel<M>, problem);
  });
}

}  // namespace trainer::cuda
