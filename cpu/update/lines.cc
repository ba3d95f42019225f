// The sums of squared gradients along rows and along columns.
#include <algorithm>
#include <array>
#include <span>

#include "cpu/update/operations.h"
#include "cpu/vectors.h"

namespace trainer::cpu {

void sum_job(const LineSums& args, float multiplier, const LineJob& job) {
  const UpdateTensor& tensor = args.inputs.tensors.as<const UpdateTensor>()[job.tensor];
  const std::span pieces(args.pieces.as<const LinePiece>() + job.pieces.first, job.pieces.count);
  // The gradients of `piece` among elements [begin, end) of the window.
  const auto within = [&](const LinePiece& piece, int64_t begin, int64_t end) {
    begin = std::max(begin, piece.first);
    end = std::min(end, piece.first + piece.count);
    return begin < end ? args.gradients.slice(piece.gradient + begin - piece.first, end - begin) : Tensor{};
  };

  std::array<double, LineJob::kColumns> sums{};
  std::array<float, LineJob::kColumns> values{};
  for (const LinePiece& piece : pieces) {
    if (job.is_rows != 0) {
      for (int64_t i = 0; i < job.count; ++i) {
        const int64_t begin = (job.first + i) * tensor.columns;
        sums[i] += sum_of_squares(within(piece, begin, begin + tensor.columns));
      }
      continue;
    }
    for (int64_t row = piece.first / tensor.columns; row * tensor.columns < piece.first + piece.count;
         ++row) {
      const int64_t begin = row * tensor.columns + job.first;
      const Tensor part = within(piece, begin, begin + job.count);
      if (part.empty()) continue;
      widen(part, values.data());
      const int64_t skipped = std::max<int64_t>(piece.first - begin, 0);
      for (int64_t i = 0; i < part.size(); ++i) sums[skipped + i] += double{values[i]} * values[i];
    }
  }
  const int64_t line = job.is_rows != 0 ? tensor.first_line + job.first : tensor.column_line(job.first);
  for (int64_t i = 0; i < job.count; ++i) {
    args.sums.as<float>()[line + i] = static_cast<float>(sums[i] * multiplier * multiplier);
  }
}

}  // namespace trainer::cpu
