// Shares the update kernels' work among threads.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/threads.h"
#include "cpu/update/operations.h"
#include "cpu/vectors.h"

namespace trainer::cpu {
namespace {

// Waking a thread costs about as much as a pass over this many elements.
constexpr int64_t kGrain = 4096;

void convert_share(const Conversion& args, const Share& share) {
  std::array<float, kBlockElements> values;
  std::array<float, kBlockElements> old;
  for (int64_t at = share.begin; at < share.end; at += kBlockElements) {
    const int64_t count = std::min(kBlockElements, share.end - at);
    const Tensor output = args.output.slice(at, count);
    widen(args.input.slice(at, count), values.data());
    if (args.add) {
      widen(output, old.data());
      add(values.data(), old.data(), values.data(), count);
    }
    narrow(values.data(), output);
  }
}

void copy_region(const RegionCopies& args, const RegionMove& move) {
  const Region& region = move.region;
  for (int64_t done = 0; done < region.count;) {
    const int64_t in_row = region.columns - (region.first + done) % region.columns;
    const int64_t count =
        region.columns == move.all_columns ? region.count : std::min(in_row, region.count - done);
    const Tensor part = args.parts.slice(move.part + done, count);
    const Tensor whole = args.wholes.slice(move.whole + region.logical_index(done, move.all_columns), count);
    convert_share(args.into_wholes ? Conversion{part, whole} : Conversion{whole, part},
                  {.begin = 0, .end = count});
    done += count;
  }
}

class CpuUpdateKernels final : public UpdateKernels {
 public:
  explicit CpuUpdateKernels(int threads) : threads_(threads) {}

  void sum_squares(const Tensor& tiles, const Tensor& gradients, const Tensor& partials) override {
    for_each(count_of<FlatTile>(tiles), [&](int64_t index) {
      const FlatTile& tile = tiles.as<const FlatTile>()[index];
      partials.as<double>()[index] =
          tile.counted != 0 ? sum_of_squares(gradients.slice(tile.gradient, tile.count)) : 0;
    });
  }

  void fold(const Tensor& ranges, const Tensor& partials, const Tensor& sums) override {
    const auto* terms = partials.as<const double>();
    for (int64_t i = 0; i < sums.size(); ++i) {
      const IndexRange range = ranges.as<const IndexRange>()[i / sums.cols];
      double sum = 0;
      for (int64_t row = range.first; row < range.first + range.count; ++row)
        sum += terms[row * sums.cols + i % sums.cols];
      sums.as<double>()[i] = sum;
    }
  }

  void run_pass(const UpdatePass& pass) override {
    const UpdateView view(pass.inputs);
    if (view.allowed())
      for_each(count_of<FlatTile>(pass.tiles), [&](int64_t tile) { run_tile(pass, view, tile); });
  }

  void keep_scalars(const UpdateRule& rule, const UpdateInputs& inputs) override {
    const UpdateView view(inputs);
    for (int64_t index = 0; view.allowed() && index < view.tensor_count; ++index) {
      const auto values = std::visit(
          [&](const auto& any) { return view.values<float>(any, index, UpdatePass::kApply); }, rule);
      std::ranges::copy(values.scalars, view.scalars + index * kTensorScalars);
    }
  }

  void sum_lines(const LineSums& args) override {
    const UpdateView view(args.inputs);
    if (!view.allowed()) return;
    for_each(count_of<LineJob>(args.jobs),
             [&](int64_t job) { sum_job(args, view.multiplier(), args.jobs.as<const LineJob>()[job]); });
  }

  void update_factors(const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                      float epsilon) override {
    const UpdateView view(inputs);
    const auto* sums = line_sums.as<const float>();
    for (int64_t index = 0; view.allowed() && index < view.tensor_count; ++index) {
      const UpdateTensor& tensor = view.tensors[index];
      if (tensor.first_line < 0) continue;
      double total = 0;
      for (int64_t i = 0; i < tensor.rows + tensor.all_columns; ++i) {
        const auto length = static_cast<float>(i < tensor.rows ? tensor.all_columns : tensor.rows);
        const float factor =
            average(view.factors[tensor.first_line + i], sums[tensor.first_line + i] / length + epsilon);
        if (i < tensor.rows) total += factor;
      }
      view.scalars[index * kTensorScalars] = static_cast<float>(total / static_cast<double>(tensor.rows));
    }
  }

  void convert(const Conversion& args) override {
    for_each_share(threads_, args.input.size(), kGrain,
                   [&](const Share& share) { convert_share(args, share); });
  }

  void copy_regions(const RegionCopies& args) override {
    for_each(count_of<RegionMove>(args.moves),
             [&](int64_t move) { copy_region(args, args.moves.as<const RegionMove>()[move]); });
  }

  void fill_normal(const NormalFill& args) override {
    auto* values = args.output.as<float>();
    for_each_share(threads_, args.region.count, kGrain, [&](const Share& share) {
      Normals normals{};
      int64_t group = -1;
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t at = args.region.logical_index(i, args.all_columns);
        if (at / kNormalsPerGroup != group) {
          group = at / kNormalsPerGroup;
          normals = random_normals(args.key, args.subject, group);
        }
        values[i] = args.mean + args.deviation * normals.value[at % kNormalsPerGroup];
      }
    });
  }

 private:
  void for_each(int64_t count, const std::function<void(int64_t)>& body) const {
    for_each_share(threads_, count, 1, [&](const Share& share) {
      for (int64_t index = share.begin; index < share.end; ++index) body(index);
    });
  }

  int threads_;
};

}  // namespace

std::unique_ptr<UpdateKernels> create_update_kernels(int threads) {
  return std::make_unique<CpuUpdateKernels>(threads);
}

}  // namespace trainer::cpu
