#include "cpu/operations.h"
#include "cpu/vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/adam.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// The shared rule is scalar; the compiler vectorises it here, once for each instruction set.
void update_tile(const AdamStep step, float multiplier, const UpdateTile tile, const AdamUpdate& args) {
  const auto* gradients = args.gradients.as<const float>();
  auto* weights = args.master_weights.as<float>();
  auto* first_moment = args.first_moment.as<float>();
  auto* second_moment = args.second_moment.as<float>();
  const int64_t end = tile.offset + tile.count;
#pragma omp simd
  for (int64_t i = tile.offset; i < end; ++i) {
    trainer::adam_update(step, tile.decay, gradients[i] * multiplier, weights[i], first_moment[i],
                         second_moment[i]);
  }
  if (!args.weights.empty()) narrow(weights + tile.offset, args.weights.slice(tile.offset, tile.count));
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(update_tile);

void adam_update(const Team& team, const AdamUpdate& args) {
  const auto* sums = args.totals.as<const double>();
  const StepTotals totals{.loss = sums[0], .gradient_squares = sums[1]};
  if (!is_finite(totals)) return;
  const AdamStep& step = *args.step.as<const AdamStep>();
  const float multiplier = gradient_multiplier(step, totals);
  const auto* tiles = args.tiles.as<const UpdateTile>();
  const int64_t tile_count = args.tiles.bytes() / int64_t{sizeof(UpdateTile)};
  team.split(tile_count, UpdateTile::kMaxCount, [&](const Share& share, Arena&) {
    for (int64_t index = share.begin; index < share.end; ++index) {
      HWY_DYNAMIC_DISPATCH(update_tile)(step, multiplier, tiles[index], args);
    }
  });
}

}  // namespace trainer::cpu
#endif
