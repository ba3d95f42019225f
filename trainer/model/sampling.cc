#include "trainer/model/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/error.h"
#include "core/random.h"

namespace trainer {

int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's logits are not finite: its weights are unsound, or overflow in this precision");
  }
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t kept = sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(ids)) : std::ssize(ids);
  std::ranges::partial_sort(ids, ids.begin() + kept, {},
                            [&](int32_t id) { return std::pair(-logits[id], id); });

  std::vector<double> running(kept);  // Sums of the weights, likeliest first.
  double sum = 0;
  for (int64_t i = 0; i < kept; ++i) {
    running[i] = sum += std::exp((double{logits[ids[i]]} - logits[ids[0]]) / sampling.temperature);
  }
  const double nucleus = *std::ranges::lower_bound(running, sampling.top_p * sum);
  const double uniform = random_bits({sampling.seed, Purpose::kSampling}, 0, draw).word[0] * 0x1p-32;
  return ids[std::ranges::upper_bound(running, uniform * nucleus) - running.begin()];
}

}  // namespace trainer
