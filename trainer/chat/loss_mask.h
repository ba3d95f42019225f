// Turns spans of a text into a mask over its tokens.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

class Encoder;

struct ByteSpan {
  size_t start = 0;
  size_t end = 0;
};

// A header that is encoded alone, as in generation, may end in other tokens than it has within the whole
// text. kAtFirstDifference counts those tokens as part of the answer, as stored runs in the known forms
// expect.
enum class SpanEdges : uint8_t { kExact, kAtFirstDifference };

// `ids` are those of `text`. A token that lies across an end of a span belongs to the span. The spans may be
// empty, overlap, and come in any order.
std::vector<uint8_t> loss_mask(std::string_view text, const Ids& ids, std::vector<ByteSpan> spans,
                               SpanEdges edges, Encoder& encoder);

}  // namespace trainer
