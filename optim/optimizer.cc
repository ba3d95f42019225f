#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>

namespace trainer {
namespace {

std::vector<UpdateTile> cut_into_tiles(const std::vector<Piece>& pieces) {
  std::vector<UpdateTile> tiles;
  for (const Piece& piece : pieces) {
    for (int64_t done = 0; done < piece.count; done += UpdateTile::kMaxCount) {
      const auto count = static_cast<int32_t>(std::min<int64_t>(UpdateTile::kMaxCount, piece.count - done));
      tiles.push_back({piece.offset + done, count, piece.decay ? 1.0F : 0.0F});
    }
  }
  return tiles;
}

int64_t count_tiles(const std::vector<Piece>& pieces) {
  int64_t count = 0;
  for (const Piece& piece : pieces) count += ceil_div(piece.count, UpdateTile::kMaxCount);
  return count;
}

}  // namespace

Optimizer::Optimizer(Arena& arena, const OptimizerOptions& options, const std::vector<Piece>& pieces,
                     const Tensor& weights, const Tensor& gradients)
    : options_(options), pieces_(pieces) {
  const bool mixed = weights.dtype != DType::kF32;
  buffers_ = {.step = arena.take_bytes(sizeof(AdamStep)),
              .tiles = arena.take_bytes(count_tiles(pieces) * int64_t{sizeof(UpdateTile)}),
              .gradients = gradients,
              .master_weights = mixed ? arena.take(DType::kF32, weights.size()) : weights,
              .first_moment = arena.take(DType::kF32, weights.size()),
              .second_moment = arena.take(DType::kF32, weights.size()),
              .weights = mixed ? weights : Tensor{}};
}

void Optimizer::reset(Stream& stream) const {
  const std::vector<UpdateTile> tiles = cut_into_tiles(pieces_);
  stream.copy(host_tensor(tiles.data(), std::ssize(tiles)), buffers_.tiles);
  stream.zero(buffers_.master_weights);
  for (const OptimizerState& moment : state()) stream.zero(moment.values);
  stream.synchronize();
}

std::vector<OptimizerState> Optimizer::state() const {
  return {{"exp_avg", buffers_.first_moment}, {"exp_avg_sq", buffers_.second_moment}};
}

int64_t Optimizer::bytes() const {
  int64_t total = buffers_.weights.empty() ? 0 : buffers_.master_weights.bytes();
  for (const OptimizerState& moment : state()) total += moment.values.bytes();
  return total;
}

void Optimizer::publish_weights(Kernels& kernels) const {
  if (!buffers_.weights.empty()) kernels.cast(buffers_.master_weights, buffers_.weights);
}

void Optimizer::prepare(Stream& stream, int64_t number, double learning_rate, double loss_scale) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const auto t = static_cast<double>(number);
  settings_ = {
      .beta1 = narrow(options_.beta1),
      .one_minus_beta1 = narrow(1 - options_.beta1),
      .beta2 = narrow(options_.beta2),
      .one_minus_beta2 = narrow(1 - options_.beta2),
      .epsilon = narrow(options_.epsilon),
      .step_size = narrow(learning_rate / (1 - std::pow(options_.beta1, t))),
      .inverse_root_bias2 = narrow(1 / std::sqrt(1 - std::pow(options_.beta2, t))),
      .l2_decay = narrow(options_.decoupled_decay ? 0 : options_.weight_decay),
      .decoupled_decay = narrow(options_.decoupled_decay ? learning_rate * options_.weight_decay : 0),
      .inverse_loss_scale = narrow(1 / loss_scale),
      .clip_norm = narrow(options_.clip_norm)};
  stream.copy(host_tensor(&settings_, 1), buffers_.step);
}

void Optimizer::update(Kernels& kernels, const Tensor& totals) const {
  AdamUpdate args = buffers_;

  args.totals = totals;
  kernels.adam_update(args);
}

}  // namespace trainer
