// The schedules and the loss scaler against values that the original programs gave, and tables made by hand.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/file.h"
#include "optim/plateau.h"
#include "tests/optim/tested_device.h"
#include "tests/support/loop_rig.h"
#include "trainer/config/parse.h"
#include "trainer/setup/amp_settings.h"
#include "trainer/setup/schedule_settings.h"

namespace trainer {
namespace {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using Json = nlohmann::json;

Json fixture(const std::string& name) { return Json::parse(read_file("tests/optim/schedule/" + name)); }

// JSON is YAML, so the fixtures' settings take the way that a user's do.
Config config_with(const std::string& sections, const std::string& trainer = "") {
  return parse_saved_config("{trainer: {max_epochs: 1, global_batch_size: 1" + trainer +
                                "}, data: {train: unused, seq_length: 1}, " + sections + "}",
                            "fixture");
}

Schedule schedule_of(double rate, const std::string& sched, int64_t run_steps = 10) {
  return resolve_schedule(config_with("optim: {lr: " + Json(rate).dump() + ", sched: " + sched + "}"),
                          run_steps);
}

LossScaler scaler_of(const std::string& amp) {
  return LossScaler(loss_scale_options(config_with("optim: {lr: 1}, amp: " + amp).amp, DType::kF16));
}

// What the two schedules that jump in NeMo give when they decay over (s - W) / (M - W).
double without_jump(const Json& expected, double s) {
  const Json& sched = expected["sched"];
  const double peak = expected["lr"];
  const double floor = sched.value("min_lr", 0.0);
  const double warmup = sched.value("warmup_steps", 100 * sched.value("warmup_ratio", 0.0));
  if (s <= warmup) return peak * (s + 1) / (warmup + 1);
  const double left = std::max(0.0, 100 - s) / (100 - warmup);
  return sched["name"] == "SquareRootAnnealing" ? std::max(floor, peak * std::sqrt(left))
                                                : floor + (peak - floor) * left;
}

double expected_rate(const Json& expected, size_t i) {
  return expected.contains("jumps") ? without_jump(expected, expected["steps"][i])
                                    : expected["values"][i].get<double>();
}

// Each epoch is one batch, of one sample.
Experiment experiment_of(const Schedule& schedule, int64_t batches) {
  Experiment experiment{.schedule = schedule};
  experiment.config.trainer = {.max_epochs = batches, .global_batch_size = 1};
  experiment.config.amp.max_consecutive_skips = 1;
  experiment.config.run.dir = std::getenv("TEST_TMPDIR");
  experiment.task.train = std::make_unique<test::RaggedDataset>(std::vector{test::kLength});
  experiment.length = RunLength(experiment.config, 1);
  return experiment;
}

TEST_CASE("all sixteen schedules give NeMo's rates") {
  const Json cases = fixture("schedules.json")["cases"];
  std::set<std::string> names;
  for (const Json& expected : cases) {
    names.insert(expected["sched"]["name"]);
    const Schedule schedule = schedule_of(expected["lr"], expected["sched"].dump());
    PlateauState plateau;
    for (size_t i = 0; i < expected["steps"].size(); ++i) {
      const int64_t at = expected["steps"][i];
      INFO(expected["sched"] << " after " << at);
      if (expected.contains("metrics") && i > 0) plateau.report(schedule, expected["metrics"][i - 1]);
      const ScheduleTime time =
          expected.contains("by_epoch") ? ScheduleTime{7, at, plateau.plateaus} : ScheduleTime{at, 7};
      const double rate = expected_rate(expected, i);
      CHECK_THAT(schedule.rate(time), WithinRel(rate, 1e-12) || WithinAbs(rate, 1e-18));
      if (expected.contains("momentum")) {
        CHECK_THAT(schedule.momentum(at).value(), WithinRel(expected["momentum"][i].get<double>(), 1e-12));
      } else {
        CHECK(!schedule.momentum(at));
      }
    }
  }
  CHECK(names.size() == 16);
}

TEST_CASE("a run on the device trains at NeMo's rates", "[.long]") {
  const auto device = open_tested_device();
  const Json cases = fixture("schedules.json")["cases"];
  for (const Json& expected : cases) {
    if (expected.contains("metrics")) continue;  // No run can be made to have those losses.
    INFO(expected["sched"]);
    const Json& steps = expected["steps"];
    const test::LoopResult run = test::run_experiment(
        {.global_size = 1, .micro_size = 1, .device = device.get()},
        experiment_of(schedule_of(expected["lr"], expected["sched"].dump()), steps.back().get<int64_t>() + 1),
        scaler_of("{loss_scale: 1}"));
    const std::vector<Json> rates = run.field("train", "lr");
    for (size_t i = 0; i < steps.size(); ++i) {
      const double rate = expected_rate(expected, i);
      CHECK_THAT(rates.at(steps[i]).get<double>(), WithinRel(rate, 1e-12) || WithinAbs(rate, 1e-18));
    }
  }
}

TEST_CASE("what NeMo refuses is refused, and so are phases that do not fit") {
  const Json cases = fixture("schedules.json")["invalid"];
  REQUIRE(cases.size() == 9);
  for (const Json& invalid : cases) {
    INFO(invalid);
    CHECK_THROWS_AS(schedule_of(invalid["lr"], invalid["sched"].dump()), InputError);
  }
  for (const char* sched :
       {"{name: WarmupHoldAnnealLinear, warmup_steps: 5, hold_steps: 6}",
        "{name: WarmupStableDecay, warmup_ratio: 0.5, decay_ratio: 0.6}",
        "{name: NoamHoldAnnealing, warmup_ratio: 0.01}",
        "{name: T5InverseSquareRootAnnealing, constant_steps: 0}", "{name: CyclicLR, base_lr: 2, max_lr: 1}",
        "{name: CyclicLR, base_lr: 1, max_lr: 2, mode: min}", "{name: ReduceLROnPlateau, mode: triangular}",
        "{name: ReduceLROnPlateau, monitor: accuracy}"}) {
    INFO(sched);
    CHECK_THROWS_AS(schedule_of(1, sched), InputError);
  }
}

TEST_CASE("ten steps of each schedule, also with no warm-up and with no decay") {
  const auto root = [](double value) { return std::sqrt(value); };
  const std::vector<std::pair<std::string, std::vector<double>>> tables = {
      {"WarmupPolicy, warmup_steps: 3", {3, 6, 9, 12, 12, 12, 12, 12, 12, 12}},
      {"WarmupPolicy", {12, 12, 12, 12, 12, 12, 12, 12, 12, 12}},
      {"WarmupHoldPolicy, warmup_steps: 1, hold_steps: 9", {6, 12, 12, 12, 12, 12, 12, 12, 12, 12}},
      {"WarmupHoldAnnealLinear, warmup_steps: 2, hold_steps: 4, min_lr: 4",
       {4, 8, 12, 12, 12, 12, 12, 10, 8, 6}},
      {"WarmupHoldAnnealOneMinusSquareRoot, warmup_steps: 2, hold_steps: 4, min_lr: 2",
       {4, 8, 12, 12, 12, 12, 12, 6, 12 - 6 * root(2), 2}},
      {"WarmupAnnealing, min_lr: 2", {12, 11, 10, 9, 8, 7, 6, 5, 4, 3}},
      {"WarmupAnnealing, warmup_steps: 5", {2, 4, 6, 8, 10, 12, 9.6, 7.2, 4.8, 2.4}},
      {"SquareAnnealing, min_lr: 1", {12, 9.72, 7.68, 5.88, 4.32, 3, 1.92, 1.08, 1, 1}},
      {"SquareRootAnnealing, warmup_steps: 1",
       {6, 12, 4 * root(8), 4 * root(7), 4 * root(6), 4 * root(5), 8, 4 * root(3), 4 * root(2), 4}},
      {"InverseSquareRootAnnealing, warmup_steps: 3",
       {3, 6, 9, 12, 24 / root(5), 24 / root(6), 24 / root(7), 24 / root(8), 8, 24 / root(10)}},
      {"CosineAnnealing, warmup_steps: 2, constant_steps: 5", {0, 6, 12, 9, 3, 0, 0, 0, 0, 0}},
      {"CosineAnnealing, warmup_steps: 4, constant_steps: 6", {0, 3, 6, 9, 12, 0, 0, 0, 0, 0}},
      {"CosineAnnealing, max_steps: 3, warmup_steps: 3", {3, 6, 9, 12, 0, 0, 0, 0, 0, 0}},
      {"PolynomialDecayAnnealing, power: 2, warmup_steps: 5", {2, 4, 6, 8, 10, 12, 7.68, 4.32, 1.92, 0.48}},
      {"PolynomialHoldDecayAnnealing, warmup_steps: 2, hold_steps: 4", {4, 8, 12, 12, 12, 12, 12, 9, 6, 3}},
      {"PolynomialHoldDecayAnnealing, max_steps: 5, hold_steps: 5", {12, 12, 12, 12, 12, 0, 0, 0, 0, 0}},
      {"NoamHoldAnnealing, warmup_steps: 1, hold_steps: 3, decay_rate: 1",
       {6, 12, 12, 12, 12, 6, 4, 3, 2.4, 2}},
      {"NoamAnnealing, d_model: 9, warmup_steps: 4",
       {0.5, 0.5, 1, 1.5, 2, 4 / root(5), 4 / root(6), 4 / root(7), 4 / root(8), 4.0 / 3}},
      {"T5InverseSquareRootAnnealing, constant_steps: 4, max_steps: 6",
       {0.5, 0.5, 0.5, 0.5, 0.5, 1 / root(5), 1 / root(6), 0, 0, 0}},
      {"WarmupStableDecay, warmup_steps: 2, decay_steps: 4, min_lr: 4", {4, 8, 12, 12, 12, 12, 12, 10, 8, 6}},
      {"WarmupStableDecay, decay_ratio: 0.3, decay_shape: cosine", {12, 12, 12, 12, 12, 12, 12, 12, 9, 3}},
      {"WarmupStableDecay, decay_steps: 4, decay_shape: sqrt",
       {12, 12, 12, 12, 12, 12, 12, 6, 12 - 6 * root(2), 12 - 6 * root(3)}},
      {"WarmupStableDecay, warmup_steps: 1, decay_steps: 0", {6, 12, 12, 12, 12, 12, 12, 12, 12, 12}},
      {"StepLR, step_size: 3, gamma: 0.5", {12, 12, 12, 6, 6, 6, 3, 3, 3, 1.5}},
      {"CyclicLR, base_lr: 1, max_lr: 5, step_size_up: 2, mode: triangular2",
       {1, 3, 5, 3, 1, 2, 3, 2, 1, 1.5}},
      {"CyclicLR, base_lr: 1, max_lr: 5, step_size_up: 4, step_size_down: 0", {1, 2, 3, 4, 1, 2, 3, 4, 1, 2}},
      // With an epoch of four steps, and a plateau in the second.
      {"ExponentialLR, gamma: 0.5", {12, 12, 12, 12, 6, 6, 6, 6, 3, 3}},
      {"ExponentialLR, lr_decay: 0.5", {12, 12, 12, 12, 6, 6, 6, 6, 3, 3}},
      {"ReduceLROnPlateau, factor: 0.25", {12, 12, 12, 12, 12, 12, 12, 12, 3, 3}}};
  std::set<const ScheduleKind*> kinds;
  for (const auto& [sched, rates] : tables) {
    const Schedule schedule = schedule_of(12, "{name: " + sched + "}");
    kinds.insert(schedule.kind);
    for (int64_t s = 0; s < 10; ++s) {
      INFO(sched << " after " << s);
      CHECK_THAT(schedule.rate({s, s / 4, s / 8}), WithinAbs(rates.at(s), 1e-12));
    }
  }
  CHECK(kinds.size() == schedule_kinds().size());
}

TEST_CASE("every form of the sched block gives the same schedule") {
  for (const char* sched :
       {"{name: CosineAnnealing, warmup_steps: 3, min_lr: 0.5, last_epoch: -1, max_steps: -1, hold_steps: "
        "null}",
        "{name: CosineAnnealing, monitor: val_wer, reduce_on_plateau: false, args: {warmup_steps: 3, min_lr: "
        "0.5}}",
        "{name: CosineAnnealing, args: {name: auto, params: {warmup_steps: 3, min_lr: 0.5, last_epoch: -1}}}",
        "{name: CosineAnnealing, args: {name: CosineAnnealingParams, min_lr: 0.5, params: {warmup_steps: "
        "3}}}",
        "{name: CosineAnnealing, args: {_target_: a.CosineAnnealingParams, min_lr: 0.5, warmup_steps: 3}}",
        "{name: StepLR, cls: nemo.core.optim.lr_scheduler.CosineAnnealing, warmup_steps: 3, min_lr: 0.5}",
        "{_target_: nemo.core.optim.lr_scheduler.CosineAnnealing, args: {warmup_ratio: 0.3, min_lr: 0.5}}"}) {
    INFO(sched);
    CHECK(describe(schedule_of(1, sched)) ==
          "CosineAnnealing(max_steps=10, warmup_steps=3, constant_steps=0, min_lr=0.5)");
  }
}

TEST_CASE("the dynamic loss scale moves as DeepSpeed's does, and has no lower one where that gives up") {
  const Json cases = fixture("loss_scales.json")["cases"];
  REQUIRE(cases.size() == 15);
  for (const Json& expected : cases) {
    LossScaler scaler = scaler_of(expected["amp"].dump());
    for (size_t i = 0; i < expected["scale_after"].size(); ++i) {
      INFO(expected["amp"] << " at attempt " << i << " of " << expected["overflow"]);
      CHECK(scaler.can_back_off());
      if (expected["overflow"][i] == 1) {
        scaler.on_overflow();
      } else {
        scaler.on_clean_step();
      }
      CHECK(scaler.scale() == expected["scale_after"][i].get<double>());
      CHECK(scaler.state().hysteresis_left == expected["hysteresis_after"][i].get<int64_t>());
    }
    CHECK(scaler.can_back_off() == expected["error_at_index"].is_null());
  }
}

// In fp32, so that nothing else overflows.
TEST_CASE("overflows on the device move a run's loss scale as DeepSpeed's, and end it where that gives up") {
  const auto device = open_tested_device();
  float infinity = INFINITY;
  const Buffer buffer = device->allocate(sizeof(infinity), MemoryKind::kDevice);
  const Tensor poison = buffer.view(DType::kF32, 1);
  const auto stream = device->create_stream(StreamRole::kCompute);
  stream->copy(host_tensor(&infinity, 1), poison);
  stream->synchronize();

  const Json cases = fixture("loss_scales.json")["cases"];
  for (const Json& expected : cases) {
    INFO(expected["amp"] << " with " << expected["overflow"]);
    const int64_t batches = std::ssize(expected["overflow"]);
    const Buffer seen_buffer = device->allocate(batches * size_of(DType::kF32), MemoryKind::kDevice);
    const Tensor seen = seen_buffer.view(DType::kF32, batches);
    stream->zero(seen);
    stream->synchronize();
    int64_t attempts = 0;
    // On one element, bias_backward is an addition in the engine's own stream.
    const auto watch_and_spoil = [&](int /*rank*/, size_t block, const BlockCall& call) {
      if (block != 1) return;
      call.kernels.bias_backward(call.gradient_scale, seen.slice(attempts, 1));
      if (expected["overflow"].at(attempts++) == 1)
        call.kernels.bias_backward(poison, call.gradients.segments[2].slice(0, 1));
    };
    const test::RankResult run =
        test::run_experiment(
            {.global_size = 1, .micro_size = 1, .device = device.get(), .before_backward = watch_and_spoil},
            experiment_of(schedule_of(1e-3, "null"), batches), scaler_of(expected["amp"].dump()))
            .ranks[0];

    std::vector<float> scales(attempts);  // Those that the attempts ran with, and then the next one.
    stream->copy(seen.slice(0, attempts), host_tensor(scales.data(), attempts));
    stream->synchronize();
    for (float& scale : scales) scale *= test::kLength;
    const bool gives_up = !expected["error_at_index"].is_null();
    CHECK(run.error.starts_with("diverged") == gives_up);
    if (!gives_up) scales.push_back(static_cast<float>(run.loss_scale));
    std::vector<float> wanted = expected["scale_after"];
    wanted.insert(wanted.begin(), expected["amp"]["initial_scale"].get<float>());
    CHECK(scales == wanted);
  }
}

TEST_CASE("the additive loss scale moves as Flashlight's does, but never above its maximum") {
  LossScaler scaler = scaler_of("{loss_scale: additive}");
  const auto after = [&](int steps) {
    for (int i = 0; i < steps; ++i) scaler.on_clean_step();
    return scaler.scale();
  };
  CHECK(after(1998) == 8092);
  CHECK(after(1) == 16184);
  CHECK(after(1999) == 20182);
  CHECK(after(1) == 32000);  // Flashlight's is 40364 here.
  CHECK(after(1) == 32000);
  scaler.on_overflow();
  CHECK(scaler.scale() == 16000);
  CHECK(after(1998) == 19996);
  CHECK(after(1) == 32000);
}

TEST_CASE("max_time reads the spellings of people, Lightning and Slurm, and no ambiguous one") {
  const auto seconds = [](const std::string& text) {
    return config_with("optim: {lr: 1}", ", max_time: '" + text + "'").trainer.max_time.value().seconds;
  };
  for (const char* text :
       {"3h50m", "3H 50M", "230m", "13800s", "03:50:00", "3:50:00", "00:03:50:00", "0-03:50:00"}) {
    INFO(text);
    CHECK(seconds(text) == 13800);
  }
  CHECK(seconds("1d1.5h") == 91800);
  CHECK(seconds("2-00:00:01") == 172801);
  for (const char* text :
       {"90", "3:50", "50m3h", "3h50", "1h1h", "0s", "-1h", "1:2:", "1-2:3", "1h:2:3", "soon", ""}) {
    INFO(text);
    CHECK_THROWS_AS(seconds(text), InputError);
  }
}

}  // namespace
}  // namespace trainer
