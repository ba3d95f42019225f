#include <algorithm>

#include "cpu/operations.h"
#include "cpu/vectors.h"

namespace trainer::cpu {

void fill_normal(const Team& team, const Tensor& output, float mean, float deviation, const RandomKey& key,
                 uint64_t subject) {
  auto* values = output.as<float>();
  team.split(ceil_div(output.size(), kNormalsPerGroup), kNormalsPerGroup, [&](const Share& share, Arena&) {
    for (int64_t group = share.begin; group < share.end; ++group) {
      const Normals normals = random_normals(key, subject, group);
      const int64_t first = group * kNormalsPerGroup;
      const int64_t count = std::min<int64_t>(kNormalsPerGroup, output.size() - first);
      for (int64_t i = 0; i < count; ++i) values[first + i] = mean + deviation * normals.value[i];
    }
  });
}

void cast(const Team& team, const Tensor& input, const Tensor& output) {
  const auto* values = input.as<const float>();
  team.split(input.size(), 1, [&](const Share& share, Arena&) {
    narrow(values + share.begin, output.slice(share.begin, share.size()));
  });
}

}  // namespace trainer::cpu
