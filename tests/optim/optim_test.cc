// The optimizer against values that PyTorch gave.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <nlohmann/json.hpp>

#include "core/file.h"
#include "cpu/backend.h"
#include "trainer/config/parse.h"
#include "trainer/run/optim_settings.h"

namespace trainer {
namespace {

using Catch::Matchers::WithinAbs;
using Json = nlohmann::json;

Json fixture(const std::string& name) { return Json::parse(read_file("tests/optim/" + name)); }

// JSON is YAML, so the fixtures' settings take the way that a user's do.
Config config_with(const Json& optim) {
  const Json config = {{"trainer", {{"max_epochs", 1}, {"global_batch_size", 1}}},
                       {"data", {{"train", "unused"}, {"seq_length", 1}}},
                       {"optim", optim}};
  return parse_saved_config(config.dump(), "fixture");
}

TEST_CASE("adam and adamw take PyTorch's steps") {
  const Json steps = fixture("adam_steps.json");
  REQUIRE(steps["cases"].size() == 4);
  const auto device = cpu::open_device(1);
  const auto stream = device->create_stream(StreamRole::kCompute);
  const KernelLimits limits{.max_rows = 1, .max_width = 1, .attention = {1, 1, 1, 1, 1}};
  const Buffer workspace = device->allocate(device->workspace_bytes(limits), MemoryKind::kDevice);
  const auto kernels = device->create_kernels(*stream, workspace.bytes(), limits);

  for (Json settings : steps["cases"]) {
    const Json expected = settings["weights"];
    settings.erase("weights");
    Config config = config_with(settings);
    config.trainer.gradient_clip_val = 0;

    const std::vector<float> initial = steps["initial"];
    const int64_t count = std::ssize(initial);
    const Buffer memory = device->allocate(4096, MemoryKind::kDevice);
    Arena arena(memory.bytes());
    const Tensor weights = arena.take(DType::kF32, count);
    const Tensor gradients = arena.take(DType::kF32, count);

    const Tensor totals = arena.take(DType::kF64, 2);
    Optimizer optimizer(arena, optimizer_options(config), {{.count = count, .decay = true}}, weights,
                        gradients);
    optimizer.reset(*stream);
    stream->zero(totals);
    stream->copy(host_tensor(initial.data(), count), weights);

    for (int64_t step = 0; step < std::ssize(expected); ++step) {
      const std::vector<float> gradient = steps["gradients"][step];
      stream->copy(host_tensor(gradient.data(), count), gradients);
      optimizer.prepare(*stream, step + 1, config.optim.lr, 1);
      optimizer.update(*kernels, totals);
      for (int64_t i = 0; i < count; ++i) {
        INFO(settings << " step " << step << " element " << i);
        CHECK_THAT(weights.as<float>()[i], WithinAbs(expected[step][i].get<double>(), 2e-6));
      }
    }
  }
}

}  // namespace
}  // namespace trainer
