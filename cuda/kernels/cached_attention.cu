// Attention over a key/value cache. A block takes one query head; each group of its lanes keeps a running
// softmax over its share of the keys, and the block combines them.
#include "cuda/kernels/fast_math.cuh"
#include "cuda/kernels/lane_group.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

template <int N>
using HeadLanes = LaneGroup<N, AttentionShape::kMaxHeadSize>;

template <typename T>
struct CachedOperands {
  const T* qkv;
  T* cache;
  T* output;
  int64_t qkv_width;
  int64_t cache_width;
  int rows;
  int past;
  int heads;
  int group_size;
  float scale;
  ScoreCap cap;
  int window;
};

template <typename T, int N>
__global__ void append_kernel(CachedOperands<T> args) {
  const int64_t at = item_index() * N;
  const int64_t row = at / args.cache_width;
  if (row >= args.rows) return;
  store_pack(args.cache + args.past * args.cache_width + at,
             load_pack<N>(args.qkv + (row + 1) * (args.qkv_width - args.cache_width) + at));
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, 2)
    cached_attention_kernel(CachedOperands<T> args, HeadLanes<N> group) {
  constexpr int kValues = HeadLanes<N>::kValues;
  const int64_t size = group.width;
  const int row = block_index() / args.heads;
  const int head = block_index() % args.heads;
  const int visible = args.past + row + 1;
  float query[kValues] = {};
  group.read(args.qkv + row * args.qkv_width + head * size, query);

  float peak = kLowest;
  float sum = 0;
  float output[kValues] = {};
  const int hidden = args.window > 0 && visible > args.window ? visible - args.window : 0;
  for (int index = hidden + group.index(); index - group.index() < visible; index += group.count()) {
    float key[kValues] = {};
    float value[kValues] = {};
    if (index < visible) {
      const T* keys = args.cache + index * args.cache_width + head / args.group_size * size;
      group.read(keys, key);
      group.read(keys + args.cache_width / 2, value);
    }
    float product = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) product += query[i] * key[i];
    product = group.sum(product);
    const float score = index < visible ? args.cap.apply(product) * args.scale : kMinusInfinity;
    const float new_peak = fmaxf(peak, score);
    const float shrink = fast_exp(peak - new_peak);
    const float weight = fast_exp(score - new_peak);
    peak = new_peak;
    sum = sum * shrink + weight;
#pragma unroll
    for (int i = 0; i < kValues; ++i) output[i] = output[i] * shrink + weight * value[i];
  }

  const float shrink = fast_exp(peak - reduce_x(peak, Maximum{}));
  const float factor = shrink / reduce_x(group.lane() == 0 ? sum * shrink : 0.0F, Sum{});
#pragma unroll
  for (int i = 0; i < kValues; ++i) output[i] *= factor;
  auto* shares = shared_after_reduce<float>();  // [groups, head_size]
  group.write(shares + group.index() * size, output);
  __syncthreads();
  if (thread_x() >= size) return;
  float total = 0;
  for (int index = 0; index < group.count(); ++index) total += load(shares + index * size + thread_x());
  store(args.output + block_index() * size + thread_x(), from_float<T>(total));
}

}  // namespace

void cached_attention(const Queue& queue, const CachedAttention& args) {
  static_assert(AttentionShape::kMaxHeadSize <= kBlockThreads);
  const AttentionShape& shape = args.shape;
  with_pack(shape.head_size, {args.qkv, args.cache}, [&]<typename T, int N>() {
    const CachedOperands<T> operands{args.qkv.as<T>(),
                                     args.cache.as<T>(),
                                     args.output.as<T>(),
                                     args.qkv.cols,
                                     args.cache.cols,
                                     static_cast<int>(shape.length),
                                     static_cast<int>(args.past),
                                     static_cast<int>(shape.heads),
                                     static_cast<int>(shape.heads / shape.kv_heads),
                                     args.scores.scale_for(shape.head_size),
                                     {args.scores, shape.head_size},
                                     static_cast<int>(args.scores.window)};
    const HeadLanes<N> group(shape.head_size);
    launch(queue, "extend the key/value cache", thread_per_item(shape.length * args.cache.cols / N),
           append_kernel<T, N>, operands);
    launch(queue, "attend to the key/value cache",
           {shape.length * shape.heads, kBlockThreads, 1,
            kReduceBytes + kFloatBytes * (kBlockThreads / group.lanes) * shape.head_size},
           cached_attention_kernel<T, N>, operands, group);
  });
}

}  // namespace trainer::cuda
