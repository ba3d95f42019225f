// The optimizers against steps that the originals took, on whichever device the test is linked with.
#include "optim/optimizer.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/file.h"
#include "core/kernels.h"
#include "cpu/backend.h"
#include "tests/optim/tested_device.h"
#include "trainer/config/parse.h"

namespace trainer {
namespace {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using Json = nlohmann::json;

// JSON is YAML, so the fixture's settings take the way that a user's do.
OptimSection section_of(const Json& optim) {
  const Json config = {{"trainer", {{"max_epochs", 1}, {"global_batch_size", 1}}},
                       {"data", {{"train", "unused"}, {"seq_length", 1}}},
                       {"optim", optim}};
  return parse_saved_config(config.dump(), "fixture").optim;
}

// Counts the calls that a step can make.
class CountingKernels final : public UpdateKernels {
 public:
  explicit CountingKernels(std::unique_ptr<UpdateKernels> kernels) : kernels_(std::move(kernels)) {}

  void sum_squares(const Tensor& a, const Tensor& b, const Tensor& c) override {
    next().sum_squares(a, b, c);
  }
  void fold(const Tensor& a, const Tensor& b, const Tensor& c) override { next().fold(a, b, c); }
  void run_pass(const UpdatePass& pass) override { next().run_pass(pass); }
  void keep_scalars(const UpdateRule& rule, const UpdateInputs& inputs) override {
    next().keep_scalars(rule, inputs);
  }
  void sum_lines(const LineSums& args) override { next().sum_lines(args); }
  void update_factors(const UpdateInputs& a, const Tensor& b, Average c, float d) override {
    next().update_factors(a, b, c, d);
  }
  void convert(const Conversion& args) override { next().convert(args); }
  void copy_regions(const RegionCopies& args) override { next().copy_regions(args); }
  void fill_normal(const NormalFill& args) override { next().fill_normal(args); }

  int calls = 0;

 private:
  UpdateKernels& next() {
    ++calls;
    return *kernels_;
  }

  std::unique_ptr<UpdateKernels> kernels_;
};

// One fp32 rank whose tensors lie end to end.
class Bench {
 public:
  Bench(const OptimSection& section, OptimizerOptions options,
        const std::vector<std::vector<int64_t>>& shapes)
      : rate_(section.lr.value_or(0)) {
    options.name = section.name;
    options.arguments = section.arguments;
    options.offload_dir = std::getenv("TEST_TMPDIR");
    std::vector<LogicalTensor> tensors;
    std::vector<TensorShard> shards;
    int64_t size = 0;
    for (const auto& shape : shapes) {
      const LogicalTensor& tensor =
          tensors.emplace_back(LogicalTensor{.shape = shape,
                                             .hidden = shape.size() == 2,
                                             .weight_decay = section.arguments.number("weight_decay")});
      shards.push_back(
          {shards.size(), {0, tensor.rows() * tensor.columns(), 0, tensor.columns()}, size, size});
      size += shards.back().region.count;
    }
    Arenas arenas{Arena(memory_.bytes()), Arena(pinned_.bytes())};
    gradients_ = arenas.device.take(DType::kF32, size);
    totals_ = arenas.device.take(DType::kF64, 2);
    optimizer_.emplace(
        arenas, options, tensors, shards,
        Optimizer::Buffers{arenas.device.take(DType::kF32, size), gradients_, totals_, totals_.slice(1, 1)});
    optimizer_->start(context_);
    stream_->zero(totals_);
  }

  void set_weights(std::vector<float> values) {
    float* next = values.data();
    for (const StateShard& shard : optimizer_->state()) {
      if (shard.kind == kWeights)
        optimizer_->write(shard, 0,
                          host_tensor(std::exchange(next, next + shard.region.count), shard.region.count));
    }
  }

  std::vector<float> state(const std::string& kind) {
    std::vector<float> values;
    for (const StateShard& shard : optimizer_->state()) {
      if (shard.kind != kind) continue;
      values.resize(values.size() + shard.region.count);
      optimizer_->read(shard, 0,
                       host_tensor(values.data() + values.size() - shard.region.count, shard.region.count));
    }
    return values;
  }

  // Returns the number of kernel calls.
  int step(const std::vector<float>& gradients, double loss_scale = 1) {
    std::vector<float> scaled = gradients;
    for (float& value : scaled) value *= static_cast<float>(loss_scale);
    stream_->copy(host_tensor(scaled.data(), std::ssize(scaled)), gradients_);
    kernels_.calls = 0;
    optimizer_->sum_squares(totals_.slice(1, 1));
    optimizer_->update({.number = ++steps_, .learning_rate = rate_, .loss_scale = loss_scale});
    stream_->synchronize();
    return kernels_.calls;
  }

 private:
  static constexpr KernelLimits kLimits{.max_rows = 1, .max_width = 1, .attention = {1, 1, 1, 1, 8}};

  double rate_;
  int64_t steps_ = 0;
  std::unique_ptr<Device> device_ = open_tested_device();
  std::unique_ptr<Device> host_ = cpu::open_device(2);
  Buffer memory_ = device_->allocate(kMebibyte, MemoryKind::kDevice);
  Buffer pinned_ = device_->allocate(kMebibyte, MemoryKind::kPinnedHost);
  Buffer workspace_ = device_->allocate(device_->workspace_bytes(kLimits), MemoryKind::kDevice);
  std::unique_ptr<Stream> stream_ = device_->create_stream(StreamRole::kCompute);
  std::unique_ptr<Kernels> cublaslt_ = device_->create_kernels(*stream_, workspace_.bytes(), kLimits);
  CountingKernels kernels_{device_->create_update_kernels(*stream_)};
  UpdateContext context_{.device = *device_,
                         .host = *host_,
                         .stream = *stream_,
                         .kernels = kernels_,
                         .matmuls = *cublaslt_,
                         .wait = [this] { stream_->synchronize(); }};
  Tensor gradients_;
  Tensor totals_;
  std::optional<Optimizer> optimizer_;
};

TEST_CASE("every optimizer takes the original's steps, wherever its state is kept") {
  const Json fixture = Json::parse(read_file("tests/optim/steps.json"));
  REQUIRE(fixture["cases"].size() == 31);
  const OptimizerOptions options =
      GENERATE(OptimizerOptions{}, OptimizerOptions{.sub_group_size = 5, .offload = Offload::kCpu},
               OptimizerOptions{.sub_group_size = 3, .offload = Offload::kNvme});
  for (const Json& expected : fixture["cases"]) {
    Bench bench(section_of(expected["optim"]), options, {{3, 4}, {4}});
    bench.set_weights(fixture["initial"]);
    for (size_t step = 0; step < expected["weights"].size(); ++step) {
      bench.step(fixture["gradients"][step], /*loss_scale=*/step % 2 == 0 ? 1 : 1024);
      const std::vector<float> weights = bench.state(kWeights);
      double worst = 0;
      for (size_t i = 0; i < weights.size(); ++i)
        worst = std::max(std::abs(weights[i] - expected["weights"][step].at(i).get<double>()), worst);
      INFO(expected["optim"] << " at step " << step << " in sub-groups of " << options.sub_group_size);
      CHECK(worst <= 2e-6);
    }
  }
}

TEST_CASE("the number of launches does not grow with the number of tensors") {
  for (const OptimizerEntry& entry : optimizer_entries()) {
    const auto calls_with = [&](int64_t pairs) {
      std::vector<std::vector<int64_t>> shapes;
      for (int64_t i = 0; i < pairs; ++i) shapes.insert(shapes.end(), {{3, 4}, {4}});
      const OptimSection section =
          section_of({{"name", entry.name}, {"lr", entry.name == "adafactor" ? Json() : Json(0.1)}});
      Bench bench(section, {}, shapes);
      bench.set_weights(std::vector<float>(16 * pairs, 1));
      return bench.step(std::vector<float>(16 * pairs, 1));
    };
    INFO(entry.name);
    CHECK(calls_with(20) == calls_with(1));
  }
}

TEST_CASE("Muon applies its polynomial to each singular value, however matrices are shaped and bundled") {
  const int steps = GENERATE(1, 2, 5);
  const OptimizerOptions options{.sub_group_size = GENERATE(0, 1, 400)};
  const std::vector<std::vector<int64_t>> shapes = {{2, 3}, {70, 3}, {4, 4}, {3, 50}, {3, 2}};
  // With one entry in a row and in a column at most, the entries are the singular values.
  std::vector<float> gradients;
  std::vector<double> expected;
  for (const auto& shape : shapes) {
    const size_t first = gradients.size();
    gradients.resize(first + shape[0] * shape[1]);
    expected.resize(gradients.size());
    const double tallness =
        std::sqrt(std::max(1.0, static_cast<double>(shape[0]) / static_cast<double>(shape[1])));
    for (const auto& [at, value] : {std::pair{1UL, 3.0F}, {(shape[0] - 1) * shape[1], -4.0F}}) {
      gradients[first + at] = value;
      double x = value / 5.0;
      for (int step = 0; step < steps; ++step)
        x = 3.4445 * x - 4.775 * std::pow(x, 3) + 2.0315 * std::pow(x, 5);
      expected[first + at] = -0.1 * tallness * x;
    }
  }
  Bench bench(section_of({{"name", "muon"}, {"lr", 0.1}, {"ns_steps", steps}}), options, shapes);
  bench.set_weights(std::vector<float>(gradients.size()));
  bench.step(gradients);
  const std::vector<float> weights = bench.state(kWeights);
  for (size_t i = 0; i < weights.size(); ++i) REQUIRE_THAT(weights[i], WithinAbs(expected[i], 1e-5));
}

TEST_CASE("with luc, Novograd moves a tensor of zeros") {
  Bench bench(section_of({{"name", "novograd"}, {"lr", 0.1}, {"luc", true}}), {}, {{1}});
  bench.set_weights({0});
  bench.step({2});
  CHECK_THAT(bench.state(kWeights)[0], WithinAbs(-0.1, 1e-7));
}

TEST_CASE("luc caps Novograd's rate at luc_trust times the weights' norm over the step's") {
  Bench bench(
      section_of({{"name", "novograd"}, {"lr", 1}, {"luc", true}, {"luc_trust", 0.1}, {"luc_eps", 1}}), {},
      {{1}});
  bench.set_weights({4});
  bench.step({2});
  CHECK_THAT(bench.state(kWeights)[0], WithinAbs(4 - 0.1 * 4 / (1 + 1), 1e-6));
}

TEST_CASE("bf16 moments follow changes that rounding to nearest would lose, and the seed decides how") {
  const auto second_moments = [](uint64_t seed) {
    Bench bench(section_of({{"lr", 0}}), {.state_precision = DType::kBF16, .seed = seed}, {{1000}});
    bench.set_weights(std::vector<float>(1000));
    bench.step(std::vector<float>(1000, 1));
    // Each step takes off a thousandth, and bf16 values lie at least four thousandths apart.
    for (int step = 0; step < 100; ++step) bench.step(std::vector<float>(1000));
    return bench.state("exp_avg_sq");
  };
  const std::vector<float> moments = second_moments(1);
  CHECK_THAT(std::reduce(moments.begin(), moments.end(), 0.0) / 1000,
             WithinRel(0.001 * std::pow(0.999, 100), 0.005));
  CHECK(second_moments(1) == moments);
  CHECK(second_moments(2) != moments);
}

}  // namespace
}  // namespace trainer
