#include "core/cost/counting_device.h"

#include <algorithm>
#include <new>

#include "core/arena.h"
#include "core/update/kernels.h"

namespace trainer {
namespace {

class CompleteEvent final : public Event {
 public:
  bool complete() override { return true; }
  void synchronize() override {}
  double milliseconds_since(const Event& /*earlier*/) const override { return 0; }
};

// Only gradients are zeroed in bulk during a step, so zeroing counts as part of the update.
class CountingStream final : public Stream {
 public:
  explicit CountingStream(const CostSink& sink) : sink_(sink) {}

  void record(Event& /*event*/) override {}
  void wait(Event& /*event*/) override {}
  void synchronize() override {}
  void copy(const Tensor& /*source*/, const Tensor& /*destination*/) override {}
  void zero(const Tensor& tensor) override {
    if (tensor.dtype != DType::kU8) sink_({"update", tensor.bytes()});
  }

 private:
  const CostSink& sink_;
};

// Kernels that touch only a few numbers for each tensor count as free.
class CountingUpdateKernels final : public UpdateKernels {
 public:
  explicit CountingUpdateKernels(const CostSink& sink) : sink_(sink) {}

  void sum_squares(const Tensor& tiles, const Tensor& gradients, const Tensor& /*partials*/) override {
    add(elements_in(tiles, gradients) * size_of(gradients.dtype));
  }

  // A pass reads the gradients, the master weights and the state. Unless it only measures, it writes the
  // last two, and the weights that the model reads.
  void run_pass(const UpdatePass& pass) override {
    const int64_t elements = elements_in(pass.tiles, pass.gradients);
    const int64_t weight_bytes = elements * size_of(pass.weights.dtype);
    const bool has_masters = !pass.master_weights.empty();
    int64_t kept_bytes = has_masters ? pass.master_weights.bytes() : weight_bytes;
    for (const Tensor& state : pass.state) kept_bytes += state.bytes();
    add(elements * size_of(pass.gradients.dtype) + kept_bytes);
    if (pass.measure == UpdatePass::kApply) add(kept_bytes + (has_masters ? weight_bytes : 0));
  }

  void convert(const Conversion& args) override {
    add(args.input.bytes() + (args.add ? 2 : 1) * args.output.bytes());
  }
  void copy_regions(const RegionCopies& args) override { add(args.wholes.bytes()); }
  void sum_lines(const LineSums& /*args*/) override {}
  void fold(const Tensor& /*ranges*/, const Tensor& /*partials*/, const Tensor& /*sums*/) override {}
  void keep_scalars(const UpdateRule& /*rule*/, const UpdateInputs& /*inputs*/) override {}
  void update_factors(const UpdateInputs& /*inputs*/, const Tensor& /*line_sums*/, Average /*average*/,
                      float /*epsilon*/) override {}
  void fill_normal(const NormalFill& /*args*/) override {}

 private:
  // The tiles themselves have no memory here, so each counts as full.
  static int64_t elements_in(const Tensor& tiles, const Tensor& gradients) {
    return std::min(gradients.size(), count_of<FlatTile>(tiles) * FlatTile::kMaxCount);
  }
  void add(int64_t bytes) const { sink_({"update", bytes}); }

  const CostSink& sink_;
};

}  // namespace

Buffer CountingDevice::allocate(int64_t bytes, MemoryKind kind) {
  if (kind == MemoryKind::kDevice) return {{this, nullptr, DType::kU8, bytes}, [](void* /*data*/) {}};
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
  return {{nullptr, ::operator new(bytes, kAlignment), DType::kU8, bytes},
          [](void* data) { ::operator delete(data, kAlignment); }};
}

std::unique_ptr<Stream> CountingDevice::create_stream(StreamRole /*role*/) {
  return std::make_unique<CountingStream>(sink_);
}

std::unique_ptr<Event> CountingDevice::create_event() { return std::make_unique<CompleteEvent>(); }

std::unique_ptr<Kernels> CountingDevice::create_kernels(Stream& /*stream*/, const Tensor& /*workspace*/,
                                                        const KernelLimits& /*limits*/) {
  return make_counting_kernels(sink_);
}

std::unique_ptr<UpdateKernels> CountingDevice::create_update_kernels(Stream& /*stream*/) {
  return std::make_unique<CountingUpdateKernels>(sink_);
}

}  // namespace trainer
