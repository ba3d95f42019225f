#include <algorithm>

#include "cpu/speech.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

// Clears the masked values of one row, whose first frame is `first`.
void mask_row(const Unfold& args, int64_t sample, int frames, int64_t first, float* row) {
  const SpecAugment& augment = args.augment;
  const auto bins = static_cast<int>(args.features.cols);
  for (int mask = 0; mask < augment.frequency_masks; ++mask) {
    const SpecAugment::Band band = augment.frequency_mask(sample, mask, bins);
    for (int64_t tap = 0; tap < args.kernel; ++tap) {
      std::fill(row + tap * bins + band.begin, row + tap * bins + band.end, 0.0F);
    }
  }
  for (int mask = 0; mask < augment.time_masks; ++mask) {
    const SpecAugment::Band band = augment.time_mask(sample, mask, frames);
    for (int64_t tap = 0; tap < args.kernel; ++tap) {
      if (band.holds(static_cast<int>(first + tap))) std::fill_n(row + tap * bins, bins, 0.0F);
    }
  }
}

}  // namespace

void Speech::unfold(const Unfold& args) {
  const auto* starts = args.frame_starts.as<const int32_t>();
  const auto* samples = args.samples.as<const int64_t>();
  const bool masks = samples != nullptr && *args.update.as<const int64_t>() >= args.augment.first_update;
  const int64_t length = args.output.rows / (args.frame_starts.size() - 1);
  const int64_t bins = args.features.cols;
  const int64_t width = args.output.cols;
  team_.split(args.output.rows, width, [&](const Share& share, Arena& scratch) {
    Window outputs(args.output, scratch, width);
    for (int64_t row = share.begin; row < share.end; ++row) {
      const int64_t sample = row / length;
      const int frames = starts[sample + 1] - starts[sample];
      const int64_t centre = row % length * args.stride;
      float* output = outputs.open({row, 0, 1, width}).data;
      std::fill_n(output, width, 0.0F);
      if (centre < frames) {
        const int64_t first = centre - args.kernel / 2;
        const int64_t begin = std::max<int64_t>(first, 0);
        const int64_t end = std::min<int64_t>(first + args.kernel, frames);
        std::copy_n(args.features.as<const float>() + (starts[sample] + begin) * bins, (end - begin) * bins,
                    output + (begin - first) * bins);
        if (masks) mask_row(args, samples[sample], frames, first, output);
      }
      outputs.commit();
    }
  });
}

}  // namespace trainer::cpu
