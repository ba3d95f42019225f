#include "trainer/nn/block.h"

#include <algorithm>
#include <set>
#include <utility>

namespace trainer {

Model::Model(const ModelOptions& options, int64_t stream_width)
    : table(options),
      width(stream_width),
      limits{.precision = options.precision,
             .max_rows = options.largest_shape().rows(),
             .max_width = stream_width,
             .attention_dropout = options.attention_dropout > 0} {}

void Model::add(std::unique_ptr<Block> block) {
  const BlockNeeds needs = block->needs(options().largest_shape());
  limits.max_width = std::max(limits.max_width, needs.max_width);
  for (const auto size : {&AttentionShape::batch, &AttentionShape::length, &AttentionShape::heads,
                          &AttentionShape::kv_heads, &AttentionShape::head_size}) {
    limits.attention.*size = std::max(limits.attention.*size, needs.attention.*size);
  }
  blocks.push_back(std::move(block));
}

int64_t Model::add_sum(std::string name) {
  sum_names.push_back(std::move(name));
  return std::ssize(sum_names) - 1;
}

std::vector<size_t> Model::segments_of(size_t block) const {
  std::set<size_t> all;
  for (const size_t segment : blocks.at(block)->segments()) {
    for (const size_t sibling : table.siblings_of(segment)) all.insert(sibling);
  }
  return {all.begin(), all.end()};
}

size_t Model::first_trained_block() const {
  const auto is_trainable = [&](size_t segment) { return table.segments()[segment].kind.trainable; };
  size_t block = 0;
  while (block < blocks.size() && std::ranges::none_of(segments_of(block), is_trainable)) ++block;
  return block;
}

}  // namespace trainer
