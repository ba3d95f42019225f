#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/row_statistics.h"
#include "cpu/activation.h"
#include "cpu/operations.h"
#include "cpu/softmax.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

// One thread's passes over rows of logits.
class Rows {
 public:
  Rows(const CrossEntropy& args, Arena& scratch)
      : args_(args),
        cap_(args.softcap),
        logits_(args.logits, scratch, kSegment),
        capped_(scratch.take(DType::kF32, kSegment).as<float>()),
        powers_(scratch.take(DType::kF32, kSegment).as<float>()) {}

  // One pass over the row: the sum is rescaled whenever a segment raises the maximum.
  RowStatistics measure(int64_t row) {
    RowStatistics found;
    if (!scored(row)) return found;
    for_each_segment({row, 0, 1, args_.vocab_size}, [&](const Block& segment) {
      const float* values = capped(logits_.read(segment));
      const float largest = std::max(found.largest, maximum(values, segment.cols));
      found.sum *= std::exp(found.largest - largest);
      found.sum += exponentiate(values, largest, 1, powers_, segment.cols);
      found.largest = largest;
      if (const int64_t at = target_in(segment); at >= 0) found.target = values[at];
    });
    return found;
  }

  // Writes the loss, and the gradient if it is asked for.
  void finish(int64_t row, const RowStatistics& statistics) {
    args_.losses.as<float>()[row] = scored(row) ? statistics.loss() : 0;
    if (args_.gradient_scale.empty()) return;
    const float weight = args_.row_weights.empty() ? 1 : args_.row_weights.as<const float>()[row];
    const float scale = *args_.gradient_scale.as<const float>() * weight;
    const int64_t columns = scored(row) ? args_.vocab_size : 0;
    for_each_segment({row, 0, 1, columns}, [&](const Block& segment) {
      const Matrix values = logits_.read(segment);
      exponentiate(capped(values), statistics.largest, scale / statistics.sum, values.data, segment.cols);
      if (const int64_t at = target_in(segment); at >= 0) values.data[at] -= scale;
      if (cap_.active()) apply_cap_slope(cap_, capped_, values.data, segment.cols);
      logits_.commit();
    });
    const Tensor rest = args_.logits.slice(row * args_.logits.cols + columns, args_.logits.cols - columns);
    std::memset(rest.data, 0, rest.bytes());
  }

 private:
  bool scored(int64_t row) const { return args_.targets.as<const int32_t>()[row] != kUnscored; }

  // Returns the target's column within the segment, or a negative number if it lies elsewhere.
  int64_t target_in(const Block& segment) const {
    const int64_t at = args_.targets.as<const int32_t>()[segment.row] - args_.first_token - segment.col;
    return at < segment.cols ? at : -1;
  }

  const float* capped(const Matrix& segment) {
    if (!cap_.active()) return segment.data;
    apply_cap(cap_, segment.data, capped_, segment.cols);
    return capped_;
  }

  const CrossEntropy& args_;
  SoftCap cap_;
  Window logits_;
  float* capped_;
  float* powers_;
};

template <typename Body>
void for_each_row(const Team& team, const CrossEntropy& args, const Body& body) {
  team.split(args.logits.rows, args.logits.cols, [&](const Share& share, Arena& scratch) {
    Rows rows(args, scratch);
    for (int64_t row = share.begin; row < share.end; ++row) body(rows, row);
  });
}

}  // namespace

void cross_entropy(const Team& team, const CrossEntropy& args) {
  for_each_row(team, args, [](Rows& rows, int64_t row) { rows.finish(row, rows.measure(row)); });
}

void shard_statistics(const Team& team, const CrossEntropy& args, const Tensor& statistics) {
  auto* records = reinterpret_cast<RowStatistics*>(statistics.as<float>());
  for_each_row(team, args, [&](Rows& rows, int64_t row) { records[row] = rows.measure(row); });
}

void sharded_cross_entropy(const Team& team, const CrossEntropy& args, const Tensor& all_statistics) {
  const auto* records = reinterpret_cast<const RowStatistics*>(all_statistics.as<float>());
  for_each_row(team, args, [&](Rows& rows, int64_t row) {
    RowStatistics whole;
    for (int64_t at = row; at < all_statistics.size() / kShardStatistics; at += args.logits.rows)
      whole.include(records[at]);
    rows.finish(row, whole);
  });
}

}  // namespace trainer::cpu
