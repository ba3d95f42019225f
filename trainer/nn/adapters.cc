#include "trainer/nn/adapters.h"

#include <algorithm>

namespace trainer {

struct Adapters::Scratch {
  Scratch(Arena& arena, const Adapters& owner, int64_t rows)
      : reduced(arena.take(owner.precision_, rows, owner.a_.rows)),
        reduced_grad(arena.take(owner.precision_, rows, owner.a_.rows)),
        dropped(arena.take(owner.precision_, owner.adapters_.front().dropout.active() ? rows : 0,
                           owner.a_.cols)) {}

  Tensor reduced;       // [N, adapters * rank]: the input times A^T
  Tensor reduced_grad;  // [N, adapters * rank]
  Tensor dropped;       // [N, inputs]: one adapter's input after dropout, and then its gradient
};

Adapters::Adapters(ParameterTable& table, size_t segment, const LinearSpec& spec, int64_t row_multiple)
    : precision_(table.options().precision), rank_(table.options().lora.rank), all_inputs_(spec.inputs) {
  const ModelOptions& options = table.options();
  const auto& targets = options.lora.targets;
  const bool by_rows = spec.split == Split::kRows;
  const bool by_columns = spec.split == Split::kColumns;
  std::vector<Parameter> all_a;
  int64_t first_output = 0;
  for (size_t part = 0; part < spec.parts.size();) {
    const std::string& name = spec.parts[part].name;
    const auto target = std::ranges::find(targets, name, [](const auto& modules) { return modules.front(); });
    if (target == targets.end()) {
      const int64_t outputs = spec.parts[part++].outputs;
      first_output += by_rows ? options.share.rows_of(outputs) : outputs;
      continue;
    }
    all_a.push_back({.name = name + std::string(kLoraA),
                     .shape = {rank_, spec.inputs},
                     .decay = true,
                     .split = by_columns ? Split::kColumns : Split::kReplicated,
                     .hidden = true,
                     .partial_gradient = by_rows});
    std::vector<Parameter> b;
    for (const std::string& module : *target) {
      ensure(part < spec.parts.size() && spec.parts[part].name == module,
             "an adapter's modules are not adjacent");
      b.push_back({.name = module + std::string(kLoraB),
                   .shape = {spec.parts[part++].outputs, rank_},
                   .decay = true,
                   .split = by_rows ? Split::kRows : Split::kReplicated,
                   .hidden = true,
                   .partial_gradient = by_columns});
    }
    const RandomKey key{options.seed, Purpose::kAdapterDropout,
                        static_cast<uint16_t>(target - targets.begin())};
    adapters_.push_back({table.add(segment, b, row_multiple), first_output, {options.lora_dropout, key}});
    first_output += adapters_.back().b.rows;
  }
  if (empty()) return;
  a_ = table.add(segment, all_a);
  scale_ = static_cast<float>(options.lora.scale());
  first_input_ = by_columns ? options.share.rank * a_.cols : 0;
}

int64_t Adapters::scratch_bytes(int64_t rows) const {
  return empty() ? 0 : layout_bytes<Scratch>(*this, rows);
}

template <typename Body>
void Adapters::for_each_input(const BlockCall& call, Dropout rows, const Tensor& input, const Tensor& dropped,
                              const Body& body) const {
  if (!call.training() || dropped.empty()) return body(0, a_.rows, input, Dropout{});
  rows.width = all_inputs_;
  rows.first_column = first_input_;
  for (int64_t i = 0; i < std::ssize(adapters_); ++i) {
    rows.mask = adapters_[i].dropout;
    call.kernels.add_bias_and_residual(input, {}, rows, {}, dropped);
    body(i * rank_, rank_, dropped, rows);
  }
}

void Adapters::forward(const BlockCall& call, const Dropout& rows, const Tensor& input,
                       const Tensor& output) const {
  if (empty()) return;
  const auto scratch = lay_out<Scratch>(call.linear_scratch, *this, input.rows);
  for_each_input(call, rows, input, scratch.dropped,
                 [&](int64_t first, int64_t count, const Tensor& kept, const Dropout& /*dropout*/) {
                   call.kernels.matmul({.left = kept,
                                        .right = call.weights[a_].slice_rows(first, count),
                                        .right_transposed = true,
                                        .output = {scratch.reduced, first, count}});
                 });
  for (int64_t i = 0; i < std::ssize(adapters_); ++i) {
    const auto& [b, first_output, dropout] = adapters_[i];
    call.kernels.matmul({.scale = scale_,
                         .left = {scratch.reduced, i * rank_, rank_},
                         .right = call.weights[b],
                         .right_transposed = true,
                         .output = {output, first_output, b.rows},
                         .accumulates = true});
  }
}

// The reduced input is worked out again, which costs one narrow matmul and saves keeping it for each layer.
void Adapters::backward(const BlockCall& call, const Dropout& rows, const Tensor& output_grad,
                        const Tensor& input, const Tensor& input_grad) const {
  if (empty()) return;
  const auto scratch = lay_out<Scratch>(call.linear_scratch, *this, input.rows);
  for (int64_t i = 0; i < std::ssize(adapters_); ++i) {
    const auto& [b, first_output, dropout] = adapters_[i];
    call.kernels.matmul({.scale = scale_,
                         .left = {output_grad, first_output, b.rows},
                         .right = call.weights[b],
                         .output = {scratch.reduced_grad, i * rank_, rank_}});
  }
  for_each_input(
      call, rows, input, scratch.dropped,
      [&](int64_t first, int64_t count, const Tensor& kept, const Dropout& dropout) {
        const Tensor a = call.weights[a_].slice_rows(first, count);
        const Submatrix grad(scratch.reduced_grad, first, count);
        call.kernels.matmul(
            {.left = kept, .right = a, .right_transposed = true, .output = {scratch.reduced, first, count}});
        if (a_.trainable) {
          call.kernels.matmul({.left = grad,
                               .left_transposed = true,
                               .right = kept,
                               .output = call.gradient(a_).slice_rows(first, count),
                               .accumulates = true});
        }
        const bool drops = dropout.mask.active();
        call.kernels.matmul({.left = grad,
                             .right = a,
                             .output = drops ? scratch.dropped : input_grad,
                             .accumulates = !drops});
        if (drops) call.kernels.add_bias_and_residual(scratch.dropped, {}, dropout, input_grad, input_grad);
      });
  for (int64_t i = 0; i < std::ssize(adapters_); ++i) {
    const auto& [b, first_output, dropout] = adapters_[i];
    if (!b.trainable) continue;
    call.kernels.matmul({.scale = scale_,
                         .left = {output_grad, first_output, b.rows},
                         .left_transposed = true,
                         .right = {scratch.reduced, i * rank_, rank_},
                         .output = call.gradient(b),
                         .accumulates = true});
  }
}

}  // namespace trainer
