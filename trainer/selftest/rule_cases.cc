// Cases for the passes of every optimizer's rules, and for the sums that they need.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/update/kernels.h"
#include "optim/registry.h"
#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

constexpr double kLossScale = 64;
// Each of the two tensors is seen through 37 of its 50 columns.
constexpr int64_t kColumns = 37;
constexpr int64_t kAllColumns = 50;
// Gradients and weights are offset from the optimizer state by these many elements.
constexpr int64_t kGradientShift = 8;
constexpr int64_t kWeightShift = 16;

// Tiles that are full, ragged, aligned and not, counted and not, some adjacent and some apart.
std::vector<FlatTile> awkward_tiles(int64_t count) {
  constexpr std::array<int64_t, 6> kCounts = {128, 5, 1, 862, FlatTile::kMaxCount, FlatTile::kMaxCount};
  constexpr std::array<int64_t, 6> kGaps = {0, 2, 1, 25, 3, 5};
  std::vector<FlatTile> tiles;
  for (int64_t offset = 0; offset < count;) {
    const size_t kind = tiles.size() % kCounts.size();
    const int64_t size = std::min(kCounts.at(kind), count - offset);
    tiles.push_back({offset + kGradientShift, offset + kWeightShift, offset, offset,
                     static_cast<int32_t>(size), static_cast<int32_t>(kind % 2), kind == 1 ? 0 : 1});
    offset += size + kGaps.at(kind);
  }
  return tiles;
}

template <typename Record>
const Tensor& records(KernelCheck& check, const std::vector<Record>& values) {
  return check.input_records(host_tensor(values.data(), std::ssize(values)));
}

// Every setting is large enough to show in one step.
class InputsCase {
 public:
  InputsCase(KernelCheck& check, int64_t count, Variant variant)
      : rows(ceil_div(count, kColumns)),
        lines(2 * (rows + kAllColumns)),
        accuracy(variant.has("C2") ? Accuracy::kExact : Accuracy::kRoundedOnce),
        settings_{.max_squares = variant.has("outlier") ? 1.0 : 1e9,
                  .rate = 0.3F,
                  .inverse_loss_scale = 1 / kLossScale,
                  .clip_norm = variant.has("clip") ? 2.0F : 0.0F,
                  .own_clip_norm = variant.has("twice") ? 1.5F : 0.0F,
                  .own_clip_epsilon = 0.1F,
                  .seed = 5,
                  .number = 3},
        totals_(check.input(totals_of(variant), DType::kF64)),
        tensor_list_{{rows, kAllColumns, 5, kColumns, 0, 11, 1, 0.2F},
                     {rows, kAllColumns, 13, kColumns, lines / 2, 12, 0.5F, 0}},
        tensors_(records(check, tensor_list_)),
        sums_(check.input(check.random(2 * kMostMeasures, kTermsPerMeasure, 10, 100), DType::kF64)),
        scalars_(check.updated("scalars", DType::kF32, check.random(2, kTensorScalars, 0.2, 1), accuracy)),
        factors_(check.updated("factors", DType::kF32, check.random(lines, 1, 0.2, 1), accuracy)) {}

  UpdateInputs get() const {
    return {settings_, totals_, totals_.slice(1, 1), tensors_, sums_, scalars_, factors_};
  }

  int64_t rows;
  int64_t lines;
  Accuracy accuracy;

 private:
  static Matrix totals_of(Variant variant) {
    Matrix totals(2, 1, variant.has("under") ? 64 * 64 : 200 * 200);
    if (variant.has("nan-loss")) totals[0] = kNan;
    if (variant.has("infinite-norm")) totals[1] = std::numeric_limits<double>::infinity();
    return totals;
  }

  UpdateSettings settings_;
  const Tensor& totals_;
  std::vector<UpdateTensor> tensor_list_;
  const Tensor& tensors_;
  const Tensor& sums_;
  const Tensor& scalars_;
  const Tensor& factors_;
};

DType gradient_type(const KernelCheck& check, Variant variant) {
  return variant.has("narrow") ? check.precision() : DType::kF32;
}

void rule_passes(KernelCheck& check, int64_t count, const UpdateRule& rule, Variant variant) {
  const InputsCase inputs(check, count, variant);
  const std::vector<FlatTile> tile_list = awkward_tiles(count);
  const Tensor& tiles = records(check, tile_list);
  const bool has_master = check.precision() != DType::kF32 || variant.has("compact");
  const Tensor& gradients =
      check.updated("gradients", gradient_type(check, variant),
                    check.random(count + kGradientShift, 1, kLossScale), inputs.accuracy);
  const Tensor& weights =
      check.updated("weights", check.precision(), check.random(count + kWeightShift), inputs.accuracy);
  const Tensor& master =
      has_master ? check.updated("master_weights", DType::kF32, check.random(count), inputs.accuracy)
                 : kAbsent;
  std::array<const Tensor*, kStateSlots> state{};
  for (int slot = 0; slot < kStateSlots; ++slot) {
    const bool kept = slot < std::visit([]<typename R>(const R&) { return R::kSlots; }, rule);
    state[slot] = kept ? &check.updated(fmt::format("state {}", slot),
                                        variant.has("narrow") ? DType::kBF16 : DType::kF32,
                                        check.random(count, 1, 0.5, 1), inputs.accuracy)
                       : &kAbsent;
  }
  const int measures = std::visit([](const auto& any) { return any.measures(); }, rule);
  const Tensor& partials =
      check.updated("partials", DType::kF64,
                    Matrix(std::max(measures, 1) * std::ssize(tile_list), kTermsPerMeasure), inputs.accuracy);
  check.check_updates([&](UpdateKernels& kernels) {
    UpdatePass pass{rule,
                    0,
                    inputs.get(),
                    tiles,
                    variant.has("compact"),
                    gradients,
                    weights,
                    master,
                    {*state[0], *state[1], *state[2], *state[3]}};
    for (; pass.measure < measures; ++pass.measure) {
      pass.partials = partials.slice_rows(pass.measure * std::ssize(tile_list), std::ssize(tile_list));
      kernels.run_pass(pass);
    }
    pass.measure = UpdatePass::kApply;
    kernels.run_pass(pass);
    if (measures > 0) kernels.keep_scalars(rule, pass.inputs);
  });
}

void norm(KernelCheck& check, int64_t count, Variant variant) {
  const std::vector<FlatTile> tile_list = awkward_tiles(count);
  const int64_t tile_count = std::ssize(tile_list);
  Matrix values = check.random(count + kGradientShift, 1, 1, 1);
  // A large last value exposes a kernel that drops the tail, even in a long sum.
  values[values.size() - 1] = 300;
  if (variant.has("infinity")) values[kGradientShift] = -std::numeric_limits<double>::infinity();
  if (variant.has("nan")) values[kGradientShift] = kNan;
  const Tensor& tiles = records(check, tile_list);
  const std::vector<IndexRange> range_list = {{0, tile_count}, {0, 0}, {tile_count - 1, 1}};
  const Tensor& ranges = records(check, range_list);
  const Tensor& gradients = check.input(values, gradient_type(check, variant));
  const Tensor& pairs = check.input(check.random(tile_count, 2, 1, 3), DType::kF64);
  const Tensor& partials = check.output("partials", DType::kF64, tile_count, 1);
  const Tensor& sums = check.output("sums", DType::kF64, 3, 1);
  const Tensor& pair_sums = check.output("pair sums", DType::kF64, 3, 2);
  check.check_updates([&](UpdateKernels& kernels) {
    kernels.sum_squares(tiles, gradients, partials);
    kernels.fold(ranges, partials, sums);
    kernels.fold(ranges, pairs, pair_sums);
  });
}

void factors(KernelCheck& check, int64_t count, Variant variant) {
  const InputsCase inputs(check, count, variant);
  std::vector<LinePiece> piece_list;
  for (const FlatTile& tile : awkward_tiles(count))
    piece_list.push_back({tile.gradient, tile.first, tile.count});
  std::vector<LineJob> job_list;
  const auto add_jobs = [&](int64_t lines, int64_t most, int32_t is_rows) {
    for (int64_t line = 0; line < lines; line += most) {
      job_list.push_back({{0, std::ssize(piece_list)},
                          line,
                          static_cast<int32_t>(std::min(most, lines - line)),
                          1,
                          is_rows});
    }
  };
  add_jobs(inputs.rows, LineJob::kRows, 1);
  add_jobs(kColumns, LineJob::kColumns, 0);
  const Tensor& pieces = records(check, piece_list);
  const Tensor& jobs = records(check, job_list);
  const Tensor& gradients =
      check.input(check.random(count + kGradientShift, 1, kLossScale), gradient_type(check, variant));
  const Tensor& sums =
      check.updated("line sums", DType::kF32, check.random(inputs.lines, 1, 1, 9), inputs.accuracy);
  check.check_updates([&](UpdateKernels& kernels) {
    kernels.sum_lines({inputs.get(), jobs, pieces, gradients, sums});
    kernels.update_factors(inputs.get(), sums, Average(0.6), 0.1F);
  });
}

// Each rule once, with an optimizer's default settings and all of its switches on.
std::vector<std::pair<std::string, UpdateRule>> named_rules() {
  std::vector<std::pair<std::string, UpdateRule>> rules = {{"publish", CastToWeights{}},
                                                           {"offer", ScaleForAverage{.share = 0.25F}},
                                                           {"adopt", LoadAverage<true>{}}};
  const auto add = [&](const std::string& name, const UpdateRule& rule) {
    if (std::ranges::none_of(rules, [&](const auto& known) { return known.second.index() == rule.index(); }))
      rules.emplace_back(name, rule);
  };
  for (const OptimizerEntry& entry : optimizer_entries()) {
    OptimizerArguments arguments;
    for (const Argument& argument : entry.arguments) arguments.values[argument.name] = argument.fallback;
    if (arguments.has("luc")) arguments.values["luc"] = true;
    add(entry.name, entry.method({arguments, TensorKind::kVector, 3}).rule);
    arguments.values["amsgrad"] = true;
    const Method method = entry.method({arguments, TensorKind::kHiddenMatrix, 3});
    add(entry.name + (entry.name == "adam" ? "-amsgrad" : "-matrix"), method.rule);
    add(entry.name + "-step", method.second_rule);
  }
  return rules;
}

}  // namespace

void add_rule_cases(std::vector<Case>& table, DType precision) {
  const auto rules = named_rules();
  for (const auto& [count, tier] : {std::pair<int64_t, Tier>{1, Tier::kSmall},
                                    {1027, Tier::kSmall},
                                    {20011, Tier::kSmall},
                                    {264, Tier::kShifted},
                                    {3000017, Tier::kLarge}}) {
    // Flat buffers are not bound by the limits.
    const CaseGroup group{table, fmt::format("n={}", count), limits_without_attention(precision, 1, 1), tier};
    const auto sized = [count](auto body) {
      return [=](KernelCheck& check, Variant variant) { body(check, count, variant); };
    };
    group.add("sum_squares fold", {"", "narrow", "infinity", "nan"}, sized(norm));
    if (tier != Tier::kLarge)
      group.add("sum_lines update_factors", {"clip", "narrow", "C2 nan-loss"}, sized(factors));
    for (const auto& [name, rule] : rules) {
      const auto body = [count, rule](KernelCheck& check, Variant variant) {
        rule_passes(check, count, rule, variant);
      };
      if (name == "adam") {
        group.add("update adam",
                  {"clip", "clip twice", "under-clip", "narrow", "compact", "C2 nan-loss",
                   "C2 infinite-norm clip", "C2 outlier"},
                  body);
      } else if (count == 1027) {
        group.add("update " + name, {"clip", "narrow compact"}, body);
      }
    }
  }
}

}  // namespace trainer::selftest
