#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "trainer/selftest/matrix.h"
#include "trainer/selftest/reference_kernels.h"

namespace trainer::selftest {
namespace {

// Returns the logits after the soft cap, if there is one.
Matrix capped_logits(const CrossEntropy& args) {
  Matrix logits = load(args.logits);
  if (args.softcap == 0) return logits;
  for (double& logit : logits.values) logit = args.softcap * std::tanh(logit / args.softcap);
  return logits;
}

Matrix statistics_of(const CrossEntropy& args) {
  const Matrix logits = capped_logits(args);
  const auto* targets = args.targets.as<const int32_t>();
  Matrix statistics(logits.rows, kShardStatistics);
  for (int64_t row = 0; row < logits.rows; ++row) {
    const int64_t columns = targets[row] == kUnscored ? 0 : args.vocab_size;
    double& largest = statistics(row, 0) = std::numeric_limits<float>::lowest();
    for (int64_t v = 0; v < columns; ++v) largest = std::max(largest, logits(row, v));
    for (int64_t v = 0; v < columns; ++v) {
      statistics(row, 1) += std::exp(logits(row, v) - largest);
      if (args.first_token + v == targets[row]) statistics(row, 2) = logits(row, v);
    }
  }
  return statistics;
}

void finish(const CrossEntropy& args, const Matrix& statistics) {
  const Matrix logits = capped_logits(args);
  const auto* targets = args.targets.as<const int32_t>();
  const double scale = args.gradient_scale.empty() ? 0 : load(args.gradient_scale)[0];
  const Matrix weights = args.row_weights.empty() ? Matrix(logits.rows, 1, 1) : load(args.row_weights);
  Matrix losses(logits.rows, 1);
  Matrix grad(logits.rows, logits.cols);
  for (int64_t row = 0; row < logits.rows; ++row) {
    if (targets[row] == kUnscored) continue;
    std::vector<double> shards;
    for (int64_t at = row; at < statistics.rows; at += logits.rows) {
      shards.push_back(statistics(at, 0) + std::log(statistics(at, 1)));
      losses[row] -= statistics(at, 2);
    }
    const double normaliser = log_sum_exp(shards);
    losses[row] += normaliser;
    for (int64_t v = 0; v < args.vocab_size; ++v) {
      const double slope = args.softcap == 0 ? 1 : 1 - std::pow(logits(row, v) / args.softcap, 2);
      grad(row, v) = scale * weights[row] * slope *
                     (std::exp(logits(row, v) - normaliser) - (args.first_token + v == targets[row] ? 1 : 0));
    }
  }
  store(losses, args.losses);
  if (!args.gradient_scale.empty()) store(grad, args.logits);
}

}  // namespace

void ReferenceKernels::cross_entropy(const CrossEntropy& args) { finish(args, statistics_of(args)); }

void ReferenceKernels::shard_statistics(const CrossEntropy& args, const Tensor& statistics) {
  store(statistics_of(args), statistics);
}

void ReferenceKernels::sharded_cross_entropy(const CrossEntropy& args, const Tensor& all_statistics) {
  finish(args, load(all_statistics));
}

}  // namespace trainer::selftest
