// Unfolds speech features with one thread for each element. Each thread draws the masks for itself, which is
// affordable because the features are small compared with any layer.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"
#include "cuda/kernels/speech.h"

namespace trainer::cuda {
namespace {

struct Source {
  const float* features;
  const int32_t* frame_starts;
  const int64_t* samples;
  const int64_t* update;
  SpecAugment augment;
  int length;
  int bins;
  int kernel;
  int stride;
};

__device__ bool is_masked(const Source& source, int64_t index, int frame, int frames, int bin) {
  const SpecAugment& augment = source.augment;
  if (source.samples == nullptr || load(source.update) < augment.first_update) return false;
  const int64_t sample = load(source.samples + index);
  for (int mask = 0; mask < augment.frequency_masks; ++mask) {
    if (augment.frequency_mask(sample, mask, source.bins).holds(bin)) return true;
  }
  for (int mask = 0; mask < augment.time_masks; ++mask) {
    if (augment.time_mask(sample, mask, frames).holds(frame)) return true;
  }
  return false;
}

template <typename T>
__global__ void unfold_kernel(Source source, T* output, int64_t count) {
  const int64_t item = item_index();
  if (item >= count) return;
  const int width = source.kernel * source.bins;
  const int64_t row = item / width;
  const auto column = static_cast<int>(item - row * width);
  const int64_t sample = row / source.length;
  const int start = load(source.frame_starts + sample);
  const int frames = load(source.frame_starts + sample + 1) - start;
  const int centre = static_cast<int>(row - sample * source.length) * source.stride;
  const int frame = centre - source.kernel / 2 + column / source.bins;
  const int bin = column % source.bins;
  float value = 0;
  if (centre < frames && frame >= 0 && frame < frames && !is_masked(source, sample, frame, frames, bin)) {
    value = load(source.features + (int64_t{start} + frame) * source.bins + bin);
  }
  store(output + item, from_float<T>(value));
}

}  // namespace

void Speech::unfold(const Unfold& args) {
  const Source source{args.features.as<const float>(),
                      args.frame_starts.as<const int32_t>(),
                      args.samples.as<const int64_t>(),
                      args.update.as<const int64_t>(),
                      args.augment,
                      static_cast<int>(args.output.rows / (args.frame_starts.size() - 1)),
                      static_cast<int>(args.features.cols),
                      static_cast<int>(args.kernel),
                      static_cast<int>(args.stride)};
  dispatch_precision(args.output.dtype, [&]<typename T>(T) {
    launch(queue_, "unfold features", thread_per_item(args.output.size()), unfold_kernel<T>, source,
           args.output.as<T>(), args.output.size());
  });
}

}  // namespace trainer::cuda
