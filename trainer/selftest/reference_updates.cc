#include "trainer/selftest/reference_updates.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "trainer/selftest/matrix.h"

namespace trainer::selftest {
namespace {

template <typename Record>
std::span<const Record> records_in(const Tensor& bytes) {
  return {bytes.as<const Record>(), static_cast<size_t>(count_of<Record>(bytes))};
}

// Returns nullopt if the update is to be skipped.
std::optional<double> gradient_multiplier(const UpdateInputs& inputs) {
  if (inputs.totals.empty()) return 1;
  const UpdateSettings& settings = inputs.settings;
  const Matrix totals = load(inputs.totals);
  if (!std::isfinite(totals[0]) || !std::isfinite(totals[1])) return std::nullopt;
  if (totals[0] > settings.max_loss || totals[1] > settings.max_squares) return std::nullopt;
  const double norm = std::sqrt(load(inputs.clip_squares)[0]) * settings.inverse_loss_scale;
  double clipped = settings.clip_norm > 0 ? std::min(norm, norm * settings.clip_norm / (norm + 1e-6)) : norm;
  if (settings.own_clip_norm > 0)
    clipped *= std::min(1.0, settings.own_clip_norm / (clipped + settings.own_clip_epsilon));
  return (norm > 0 ? clipped / norm : 1) * settings.inverse_loss_scale;
}

struct Buffers {
  explicit Buffers(const UpdatePass& pass)
      : gradients(load(pass.gradients)),
        weights(load(pass.weights)),
        master(load(pass.master_weights)),
        factors(load(pass.inputs.factors)),
        partials(load(pass.partials)) {
    std::ranges::transform(pass.state, state.begin(), load);
  }

  Matrix gradients;
  Matrix weights;
  Matrix master;
  Matrix factors;
  Matrix partials;
  std::array<Matrix, kStateSlots> state;
};

template <typename R>
void run_tile(const R& rule, const UpdatePass& pass, double multiplier, int64_t index, Buffers& b) {
  FlatTile tile = records_in<FlatTile>(pass.tiles)[index];
  if (pass.compact) tile.gradient = tile.weight = tile.state;
  const UpdateTensor& tensor = records_in<UpdateTensor>(pass.inputs.tensors)[tile.tensor];
  const auto values = UpdateView(pass.inputs).values<double>(rule, tile.tensor, pass.measure);
  const bool applies = pass.measure == UpdatePass::kApply;
  if (!applies) b.partials(index, 0) = b.partials(index, 1) = 0;
  for (int64_t i = 0; i < tile.count && (applies || tile.counted != 0); ++i) {
    const int64_t row = (tile.first + i) / tensor.columns;
    const int64_t column = tensor.column + (tile.first + i) % tensor.columns;
    double& master = b.master.empty() ? b.weights[tile.weight + i] : b.master[tile.state + i];
    Element<double> e{b.gradients[tile.gradient + i] * (R::kUnscales ? multiplier : 1), master};
    for (int slot = 0; slot < R::kSlots; ++slot)
      e.state[slot] = b.state[slot].empty() ? 0 : b.state[slot][tile.state + i];
    if (R::kFactored) {
      e.row_factor = b.factors[tensor.first_line + row];
      e.column_factor = b.factors[tensor.first_line + tensor.rows + column];
    }
    rule.update(values, e);
    if (!applies) {
      for (int term = 0; term < kTermsPerMeasure; ++term)
        b.partials(index, term) += e.terms[pass.measure * kTermsPerMeasure + term];
      continue;
    }
    if (R::kWritesGradient) b.gradients[tile.gradient + i] = e.gradient;
    if (R::kWritesMaster) master = e.weight;
    if (R::kWritesWeights) b.weights[tile.weight + i] = e.weight;
    for (int slot = 0; slot < R::kSlots; ++slot) {
      if (b.state[slot].empty()) continue;
      StochasticRounding rounding(pass.inputs.settings, tensor, slot);
      b.state[slot][tile.state + i] =
          pass.state[slot].dtype == DType::kF32
              ? e.state[slot]
              : rounding(static_cast<float>(e.state[slot]), row * tensor.all_columns + column);
    }
  }
}

class ReferenceUpdateKernels final : public UpdateKernels {
 public:
  void sum_squares(const Tensor& tiles, const Tensor& gradients, const Tensor& partials) override {
    const Matrix values = load(gradients);
    auto* sum = partials.as<double>();
    for (const FlatTile& tile : records_in<FlatTile>(tiles)) {
      *sum = 0;
      for (int64_t i = 0; i < tile.count && tile.counted != 0; ++i)
        *sum += std::pow(values[tile.gradient + i], 2);
      ++sum;
    }
  }

  void fold(const Tensor& ranges, const Tensor& partials, const Tensor& sums) override {
    const Matrix terms = load(partials);
    Matrix result(sums.rows, sums.cols);
    for (int64_t index = 0; index < sums.rows; ++index) {
      const IndexRange range = records_in<IndexRange>(ranges)[index];
      for (int64_t i = 0; i < range.count * sums.cols; ++i)
        result(index, i % sums.cols) += terms[range.first * sums.cols + i];
    }
    store(result, sums);
  }

  void run_pass(const UpdatePass& pass) override {
    const std::optional<double> multiplier = gradient_multiplier(pass.inputs);
    if (!multiplier) return;
    Buffers buffers(pass);
    std::visit(
        [&]<typename R>(const R& rule) {
          for (int64_t tile = 0; tile < count_of<FlatTile>(pass.tiles); ++tile)
            run_tile(rule, pass, *multiplier, tile, buffers);
          if (R::kWritesGradient && pass.measure == UpdatePass::kApply)
            store(buffers.gradients, pass.gradients);
        },
        pass.rule);
    store(buffers.weights, pass.weights);
    store(buffers.master, pass.master_weights);
    store(buffers.partials, pass.partials);
    for (int slot = 0; slot < kStateSlots; ++slot) store(buffers.state[slot], pass.state[slot]);
  }

  void keep_scalars(const UpdateRule& rule, const UpdateInputs& inputs) override {
    if (!gradient_multiplier(inputs)) return;
    Matrix scalars = load(inputs.scalars);
    for (int64_t tensor = 0; tensor < scalars.rows; ++tensor) {
      const auto values = std::visit(
          [&](const auto& any) { return UpdateView(inputs).values<double>(any, tensor, UpdatePass::kApply); },
          rule);
      std::ranges::copy(values.scalars, &scalars(tensor, 0));
    }
    store(scalars, inputs.scalars);
  }

  void sum_lines(const LineSums& args) override {
    const std::optional<double> multiplier = gradient_multiplier(args.inputs);
    if (!multiplier) return;
    const Matrix gradients = load(args.gradients);
    Matrix sums = load(args.sums);
    for (const LineJob& job : records_in<LineJob>(args.jobs)) {
      const UpdateTensor& tensor = records_in<UpdateTensor>(args.inputs.tensors)[job.tensor];
      double* lines = &sums[tensor.first_line + (job.is_rows != 0 ? 0 : tensor.rows + tensor.column)];
      std::fill_n(lines + job.first, job.count, 0.0);
      for (const LinePiece& piece :
           records_in<LinePiece>(args.pieces).subspan(job.pieces.first, job.pieces.count)) {
        for (int64_t i = 0; i < piece.count; ++i) {
          const int64_t line =
              job.is_rows != 0 ? (piece.first + i) / tensor.columns : (piece.first + i) % tensor.columns;
          if (line >= job.first && line < job.first + job.count)
            lines[line] += std::pow(*multiplier * gradients[piece.gradient + i], 2);
        }
      }
    }
    store(sums, args.sums);
  }

  void update_factors(const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                      float epsilon) override {
    if (!gradient_multiplier(inputs)) return;
    const Matrix sums = load(line_sums);
    Matrix factors = load(inputs.factors);
    Matrix scalars = load(inputs.scalars);
    for (int64_t index = 0; index < scalars.rows; ++index) {
      const UpdateTensor& tensor = records_in<UpdateTensor>(inputs.tensors)[index];
      if (tensor.first_line < 0) continue;
      scalars(index, 0) = 0;
      for (int64_t i = 0; i < tensor.rows + tensor.all_columns; ++i) {
        const auto length = static_cast<double>(i < tensor.rows ? tensor.all_columns : tensor.rows);
        double& factor = factors[tensor.first_line + i];
        factor = average.keep * factor + average.take * (sums[tensor.first_line + i] / length + epsilon);
        if (i < tensor.rows) scalars(index, 0) += factor / static_cast<double>(tensor.rows);
      }
    }
    store(factors, inputs.factors);
    store(scalars, inputs.scalars);
  }

  void convert(const Conversion& args) override {
    const Matrix input = load(args.input);
    Matrix output = load(args.output);
    for (int64_t i = 0; i < input.size(); ++i) output[i] = input[i] + (args.add ? output[i] : 0);
    store(output, args.output);
  }

  void copy_regions(const RegionCopies& args) override {
    Matrix parts = load(args.parts);
    Matrix wholes = load(args.wholes);
    for (int64_t index = 0; index < count_of<RegionMove>(args.moves); ++index) {
      const auto& [region, part, whole, all_columns] = args.moves.as<const RegionMove>()[index];
      for (int64_t i = 0; i < region.count; ++i) {
        const int64_t row = (region.first + i) / region.columns;
        double& element =
            wholes[whole + row * all_columns + region.column + (region.first + i) % region.columns];
        (args.into_wholes ? element : parts[part + i]) = args.into_wholes ? parts[part + i] : element;
      }
    }
    args.into_wholes ? store(wholes, args.wholes) : store(parts, args.parts);
  }

  void fill_normal(const NormalFill& args) override {
    const Region& region = args.region;
    Matrix result(region.count, 1);
    for (int64_t i = 0; i < region.count; ++i) {
      const int64_t at = (region.first + i) / region.columns * args.all_columns + region.column +
                         (region.first + i) % region.columns;
      result[i] =
          args.mean +
          double{args.deviation} *
              random_normals(args.key, args.subject, at / kNormalsPerGroup).value[at % kNormalsPerGroup];
    }
    store(result, args.output);
  }
};

}  // namespace

std::unique_ptr<UpdateKernels> make_reference_update_kernels() {
  return std::make_unique<ReferenceUpdateKernels>();
}

}  // namespace trainer::selftest
