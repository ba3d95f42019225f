// The blocks that one pipeline stage runs, and the segments of the parameter table that they use.
#pragma once

#include <cstdint>
#include <vector>

#include "trainer/engine/options.h"
#include "trainer/model/block.h"

namespace trainer {

struct BlockRange {
  size_t first = 0;
  size_t end = 0;
};

// Every chunk of the model, in order. Unless the options say otherwise the work is balanced, head included.
std::vector<BlockRange> split_into_chunks(const Model& model, const EngineOptions& options);

// A run of a segment that one collective moves. Each data-parallel rank owns an equal slice of it.
struct Bucket {
  int64_t offset = 0;
  int64_t size = 0;
};

struct Segment {
  int64_t size = 0;  // With padding; 0 if the stage does not hold it.
  bool small = false;
  bool tied = false;  // Another stage holds it too.
  std::vector<Bucket> buckets;
};

struct Stage {
  Stage(const Model& model, const EngineOptions& options);

  std::vector<BlockRange> chunks;
  std::vector<Segment> segments;
  std::vector<std::vector<size_t>> segments_of;  // For each block of the model; none for another stage's.
  std::vector<size_t> use_order;                 // The stage's segments, by first use.
  int shards;
  int shard;
};

}  // namespace trainer
