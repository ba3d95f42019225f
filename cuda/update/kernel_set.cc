// Presents the update kernels as `UpdateKernels`.
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

class CudaUpdateKernels final : public UpdateKernels {
 public:
  explicit CudaUpdateKernels(const Queue& queue) : queue_(queue) {}

  void sum_squares(const Tensor& tiles, const Tensor& gradients, const Tensor& partials) override {
    cuda::sum_squares(queue_, tiles, gradients, partials);
  }
  void fold(const Tensor& ranges, const Tensor& partials, const Tensor& sums) override {
    cuda::fold(queue_, ranges, partials, sums);
  }
  void run_pass(const UpdatePass& pass) override { cuda::run_pass(queue_, pass); }
  void keep_scalars(const UpdateRule& rule, const UpdateInputs& inputs) override {
    cuda::keep_scalars(queue_, rule, inputs);
  }
  void sum_lines(const LineSums& args) override { cuda::sum_lines(queue_, args); }
  void update_factors(const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                      float epsilon) override {
    cuda::update_factors(queue_, inputs, line_sums, average, epsilon);
  }
  void convert(const Conversion& args) override { cuda::convert(queue_, args); }
  void copy_regions(const RegionCopies& args) override { cuda::copy_regions(queue_, args); }
  void fill_normal(const NormalFill& args) override { cuda::fill_normal(queue_, args); }

 private:
  Queue queue_;
};

}  // namespace

std::unique_ptr<UpdateKernels> make_update_kernels(const Queue& queue) {
  return std::make_unique<CudaUpdateKernels>(queue);
}

}  // namespace trainer::cuda
