#include "optim/optimizer.h"

#include <algorithm>
#include <utility>

namespace trainer {
namespace {

OptimizerArguments with_momentum(OptimizerArguments arguments, const std::optional<double>& momentum) {
  if (!momentum) return arguments;
  if (arguments.has("betas")) {
    std::get<std::vector<double>>(arguments.values.at("betas")).front() = *momentum;
  } else {
    arguments.values.at("momentum") = *momentum;
  }
  return arguments;
}

// In-place conversions pass through a small buffer, so that no value is overwritten before it is read.
constexpr int64_t kAtOnce = 1024;

// Leaves the values at the start of `host`, which is fp32.
Tensor narrow_in_place(const Tensor& host, DType dtype) {
  const Tensor narrow{nullptr, host.data, dtype, host.size()};
  std::array<float, kAtOnce> values{};
  for (int64_t at = 0; dtype != DType::kF32 && at < host.size(); at += kAtOnce) {
    const int64_t count = std::min(kAtOnce, host.size() - at);
    std::copy_n(host.as<float>() + at, count, values.begin());
    convert(values.data(), DType::kF32, narrow.slice(at, count).data, dtype, count);
  }
  return narrow;
}

void widen_in_place(const Tensor& narrow, const Tensor& host) {
  std::array<float, kAtOnce> values{};
  for (int64_t end = host.size(); narrow.dtype != DType::kF32 && end > 0; end -= kAtOnce) {
    const int64_t count = std::min(kAtOnce, end);
    convert(narrow.slice(end - count, count).data, narrow.dtype, values.data(), DType::kF32, count);
    std::copy_n(values.begin(), count, host.as<float>() + end - count);
  }
}

DType stored_type(const StateShard& shard, DType state_precision) {
  if (!shard.on_device.empty()) return shard.on_device.dtype;
  return shard.kind == kWeights ? DType::kF32 : state_precision;
}

}  // namespace

Optimizer::Optimizer(Arenas& arenas, const OptimizerOptions& options, std::vector<LogicalTensor> tensors,
                     const std::vector<TensorShard>& shards, const Buffers& buffers)
    : options_(options),
      plan_(options, std::move(tensors), shards, buffers.weights.dtype),
      factors_(arenas.device, plan_),
      orthogonalizer_(arenas.device, plan_, buffers.weights.dtype, options.sub_group_size),
      pass_(lay_out_pass(arenas.device, buffers)),
      ranges_(take_table<IndexRange>(arenas.device, std::ssize(plan_.tensors()) + 1)),
      squares_(arenas.device.take(DType::kF64, std::ssize(plan_.tensors()))),
      store_(options.offload == Offload::kNone
                 ? make_resident_store(arenas, plan_)
                 : make_offloaded_store(arenas, plan_, pass_,
                                        options.offload == Offload::kNvme ? std::optional(options.offload_dir)
                                                                          : std::nullopt)) {}

UpdatePass Optimizer::lay_out_pass(Arena& arena, const Buffers& buffers) const {
  const int64_t tensors = std::ssize(plan_.tensors());
  return {.inputs = {.totals = buffers.totals,
                     .clip_squares = buffers.clip_squares,
                     .tensors = take_table<UpdateTensor>(arena, tensors),
                     .sums = arena.take(DType::kF64, kMostMeasures * tensors, kTermsPerMeasure),
                     .scalars = arena.take(DType::kF32, tensors, kTensorScalars),
                     .factors = factors_.values()},
          .tiles = take_table<FlatTile>(arena, plan_.tile_count()),
          .gradients = buffers.gradients,
          .weights = buffers.weights,
          .partials = arena.take(DType::kF64, plan_.tile_count(), kTermsPerMeasure)};
}

void Optimizer::start(const UpdateContext& context) {
  context_ = &context;
  const std::vector<FlatTile> tiles = plan_.tiles();
  std::vector<IndexRange> ranges(plan_.tensors().size());
  for (int64_t index = 0; index < std::ssize(tiles); ++index) {
    IndexRange& range = ranges[tiles[index].tensor];
    if (range.count++ == 0) range.first = index;
  }
  ranges.push_back({0, std::ssize(ranges)});
  for (const Tensor& table : {pass_.inputs.sums, pass_.inputs.scalars, pass_.partials}) {
    if (!table.empty()) context.stream.zero(table);
  }
  context.upload(tiles, pass_.tiles);
  context.upload(ranges, ranges_);
  context.upload(plan_.tensor_table(), pass_.inputs.tensors);
  factors_.start(context);
  orthogonalizer_.start(context);
  store_->start(context);
}

void Optimizer::sum_squares(const Tensor& total) const {
  const Tensor partials = pass_.partials.reshape(plan_.tile_count(), 1);
  context_->kernels.sum_squares(pass_.tiles, pass_.gradients, partials);
  context_->kernels.fold(ranges_.slice_rows(0, squares_.rows), partials, squares_);
  context_->kernels.fold(ranges_.slice_rows(squares_.rows, 1), squares_, total);
}

UpdateSettings Optimizer::update(const UpdateRequest& request) {
  const OptimizerEntry& entry = optimizer_entry(options_.name);
  const OptimizerArguments arguments = with_momentum(options_.arguments, request.momentum);
  const auto step = static_cast<double>(request.number);
  UpdatePass pass = pass_;
  pass.inputs.settings = {
      .max_loss = request.max_loss,
      .max_squares = request.max_squares,
      .rate = static_cast<float>(own_rate(arguments, step).value_or(request.learning_rate)),
      .inverse_loss_scale = static_cast<float>(1 / request.loss_scale),
      .clip_norm = static_cast<float>(options_.clip_norm),
      .own_clip_norm = static_cast<float>(arguments.number("max_grad_norm")),
      .own_clip_epsilon = entry.clips_with_eps ? static_cast<float>(arguments.number("eps")) : 0,
      .seed = options_.seed,
      .number = request.number};
  for (const RuleGroup& rule_group : plan_.rule_groups()) {
    if (rule_group.kind)
      update_rule_group(rule_group, entry.method({arguments, *rule_group.kind, step}), pass);
  }
  return pass.inputs.settings;
}

void Optimizer::update_rule_group(const RuleGroup& rule_group, const Method& method, UpdatePass pass) {
  pass.rule = method.rule;
  if (is_factored(method)) factors_.update(*context_, pass);
  const int measures = std::visit([](const auto& rule) { return rule.measures(); }, pass.rule);
  for (pass.measure = 0; pass.measure < measures; ++pass.measure) {
    store_->run(rule_group, pass);
    const Tensor sums = pass.inputs.sums.slice_rows(pass.measure * squares_.rows, squares_.rows);
    context_->kernels.fold(ranges_.slice_rows(0, squares_.rows), pass.partials, sums);
    context_->sum_over_model(sums);
  }
  pass.measure = UpdatePass::kApply;
  store_->run(rule_group, pass);
  if (!method.scalars.empty()) context_->kernels.keep_scalars(pass.rule, pass.inputs);
  if (!method.orthogonalization) return;
  orthogonalizer_.run(*context_, *method.orthogonalization, pass.gradients);
  pass.rule = method.second_rule;
  store_->run(rule_group, pass);
}

void Optimizer::run(const UpdateRule& rule, const std::optional<UpdateSettings>& settings) {
  UpdatePass pass = pass_;
  pass.rule = rule;
  if (settings) {
    pass.inputs.settings = *settings;
  } else {
    pass.inputs.totals = {};
  }
  for (const RuleGroup& rule_group : plan_.rule_groups()) {
    if (rule_group.kind || std::holds_alternative<CastToWeights>(rule)) store_->run(rule_group, pass);
  }
}

void Optimizer::publish_weights() {
  if (plan_.has_masters()) run(CastToWeights{});
}

std::vector<StateShard> Optimizer::state() const {
  std::vector<StateShard> state;
  for (const PlacedShard& shard : plan_.shards()) {
    const RuleGroup& rule_group = plan_.rule_group_of(shard.tensor);
    StateShard part{kWeights, shard.tensor, plan_.tensors()[shard.tensor].shape, shard.region, shard.counted};
    part.address = {shard.sub_group, StateAddress::kMasterWeights, shard.state};
    StateShard& weights = state.emplace_back(part);
    if (!plan_.has_masters()) weights.on_device = pass_.weights.slice(shard.weight, shard.region.count);
    if (rule_group.kind) weights.gradient = shard.gradient;
    for (part.address.slot = 0; part.address.slot < kStateSlots; ++part.address.slot) {
      part.kind = rule_group.method.slots[part.address.slot];
      if (!part.kind.empty()) state.push_back(part);
    }
  }

  const std::vector<UpdateTensor> table = plan_.tensor_table();
  for (size_t tensor = 0; tensor < table.size(); ++tensor) {
    const auto add = [&](const std::string& kind, const Tensor& values) {
      state.push_back({.kind = kind,
                       .tensor = tensor,
                       .shape = {values.size()},
                       .region = {.count = values.size()},
                       .per_element = false,
                       .on_device = values});
    };
    int64_t scalar = static_cast<int64_t>(tensor) * kTensorScalars;
    for (const std::string& kind : plan_.rule_group_of(tensor).method.scalars)
      add(kind, pass_.inputs.scalars.slice(scalar++, 1));
    if (const UpdateTensor& matrix = table[tensor]; matrix.first_line >= 0) {
      add("exp_avg_sq_row", factors_.values().slice(matrix.first_line, matrix.rows));
      add("exp_avg_sq_col", factors_.values().slice(matrix.first_line + matrix.rows, matrix.all_columns));
    }
  }
  return state;
}

void Optimizer::read(const StateShard& shard, int64_t first, const Tensor& host) {
  const Tensor values{nullptr, host.data, stored_type(shard, options_.state_precision), host.size()};
  if (shard.on_device.empty()) {
    store_->read({shard.address.sub_group, shard.address.slot, shard.address.offset + first}, values);
  } else {
    context_->stream.copy(shard.on_device.slice(first, host.size()), values);
    context_->wait();
  }
  widen_in_place(values, host);
}

void Optimizer::write(const StateShard& shard, int64_t first, const Tensor& host) {
  const Tensor values = narrow_in_place(host, stored_type(shard, options_.state_precision));
  if (shard.on_device.empty()) {
    store_->write({shard.address.sub_group, shard.address.slot, shard.address.offset + first}, values);
  } else {
    context_->stream.copy(values, shard.on_device.slice(first, host.size()));
    context_->wait();
  }
}

}  // namespace trainer
