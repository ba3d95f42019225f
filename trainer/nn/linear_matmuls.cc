#include "trainer/nn/linear_matmuls.h"

#include "core/arena.h"

namespace trainer {
namespace {

// Each matmul needs both factors contiguous along its sum, so the backward pass takes transposed codes. Only
// the gradient is needed in both orders at once.
struct CastScratch {
  CastScratch(Arena& arena, int64_t rows, int64_t outputs, int64_t inputs)
      : transposed_input{.transposed = arena.take(DType::kU8, inputs, round_up(rows, kFp8Multiple)),
                         .scale = arena.take(DType::kF32, 1)},
        input{.codes = transposed_input.transposed.reshape(rows, inputs), .scale = transposed_input.scale},
        grad(Fp8Codes::take(arena, Fp8Format::kE5M2, rows, outputs)) {}

  Fp8Codes transposed_input;
  Fp8Codes input;
  Fp8Codes grad;
};

// Returns the given codes of the values, or else rounds them into `room`.
Fp8Codes codes_of(Kernels& kernels, const Tensor& values, const Fp8Codes& given, const Fp8Codes& room) {
  if (!given.empty()) return given;
  kernels.fp8().cast(values, room);
  return room;
}

}  // namespace

int64_t LinearMatmuls::fp8_scratch_bytes(int64_t rows, int64_t outputs, int64_t inputs) {
  return layout_bytes<CastScratch>(rows, outputs, inputs);
}

void LinearMatmuls::forward(const LinearForward& args, const Fp8Codes& input) const {
  if (scratch_.empty()) return kernels_.linear_forward(args);
  const auto room = lay_out<CastScratch>(scratch_, args.input.rows, args.weight.rows, args.weight.cols);
  kernels_.fp8().matmul({codes_of(kernels_, args.input, input, room.input).matrix(), weight_, args.bias,
                         args.residual, args.output});
}

void LinearMatmuls::backward(const LinearBackward& args, const Rounded& rounded,
                             const std::function<void()>& between) const {
  const bool to_input = !args.input_grad.empty();
  const bool to_weight = !args.weight_grad.empty();
  if (scratch_.empty()) {
    if (to_input)
      kernels_.linear_backward(
          {.output_grad = args.output_grad, .weight = args.weight, .input_grad = args.input_grad});
    between();
    if (to_weight)
      kernels_.linear_backward(
          {.output_grad = args.output_grad, .input = args.input, .weight_grad = args.weight_grad});
    return;
  }
  auto room = lay_out<CastScratch>(scratch_, args.output_grad.rows, args.weight.rows, args.weight.cols);
  if (!to_input) room.grad.codes = {};
  if (!to_weight) room.grad.transposed = {};
  const Fp8Codes grad = codes_of(kernels_, args.output_grad, rounded.grad, room.grad);
  if (to_input) kernels_.fp8().matmul({.left = grad.matrix(), .right = weight_, .output = args.input_grad});
  between();
  if (!to_weight) return;
  const Fp8Codes input = codes_of(kernels_, args.input, rounded.input, room.transposed_input);
  kernels_.fp8().matmul({.left = grad.transposed_matrix(),
                         .right = input.transposed_matrix(),
                         .addend = args.weight_grad,
                         .output = args.weight_grad});
}

}  // namespace trainer
