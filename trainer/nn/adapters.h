// The LoRA adapters of one matmul. Each adds scale * dropout(input) * A^T * B^T to its columns of the output.
//
// Tensor parallelism needs no collective for them. Where it splits the outputs, B is split and every rank
// holds A; where it splits the inputs, A is split and every rank holds B. Either way the adapter's part is
// linear in each rank's share, so it joins the sum that the base's matmul takes anyway.
#pragma once

#include <string>
#include <vector>

#include "trainer/nn/block.h"

namespace trainer {

struct LinearSpec {
  struct Part {
    std::string name;
    int64_t outputs = 0;
  };

  std::vector<Part> parts;  // Several are fused into one matmul, with their outputs side by side.
  int64_t inputs = 0;
  bool bias = false;
  Split split = Split::kReplicated;
  float deviation = kInitialDeviation;
};

class Adapters {
 public:
  Adapters() = default;
  // Adds the adapters that the table's options ask for on the spec's parts. `row_multiple` is that of the
  // base.
  Adapters(ParameterTable& table, size_t segment, const LinearSpec& spec, int64_t row_multiple = 1);

  bool empty() const { return adapters_.empty(); }
  // The bytes of `BlockCall::linear_scratch` that a call with so many rows uses.
  int64_t scratch_bytes(int64_t rows) const;

  // `rows` says which tokens the input's rows hold; its mask is ignored. Both add to their last argument.
  void forward(const BlockCall& call, const Dropout& rows, const Tensor& input, const Tensor& output) const;
  void backward(const BlockCall& call, const Dropout& rows, const Tensor& output_grad, const Tensor& input,
                const Tensor& input_grad) const;

 private:
  struct Adapter {
    Storage b;  // [its outputs, rank]
    int64_t first_output = 0;
    DropoutMask dropout;
  };
  struct Scratch;

  // Calls `body(first, count, input, dropout)` for each run of columns of the reduced input that is worked
  // out from one input. Without dropout that is all columns at once, so the input is read once.
  template <typename Body>
  void for_each_input(const BlockCall& call, Dropout rows, const Tensor& input, const Tensor& dropped,
                      const Body& body) const;

  DType precision_ = DType::kF32;
  int64_t rank_ = 0;
  float scale_ = 0;
  int64_t all_inputs_ = 0;
  int64_t first_input_ = 0;  // Where this rank's inputs start.
  Storage a_;                // [adapters * rank, inputs]
  std::vector<Adapter> adapters_;
};

}  // namespace trainer
