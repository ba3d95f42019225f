// The learning rate, as a pure function of how far a run has come.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

struct ScheduleTime {
  int64_t updates = 0;   // The updates applied so far.
  int64_t epochs = 0;    // The epochs finished so far.
  int64_t plateaus = 0;  // The plateaus that ReduceLROnPlateau has met.
};

struct Schedule;

// One entry of the registry.
struct ScheduleKind {
  std::string_view name;
  double (*rate)(const Schedule&, const ScheduleTime&);
  // `min_lr`, and any argument that ends in _steps, may be given as a ratio.
  std::vector<std::string_view> arguments;
  std::vector<std::string_view> required;
  double default_floor = 0;

  bool takes(std::string_view argument) const;
};

const std::vector<ScheduleKind>& schedule_kinds();
// `name` must be in the registry.
const ScheduleKind& schedule_kind(std::string_view name);

// The arguments are NeMo's and PyTorch's, with their defaults; docs/schedules.md has the formulas.
struct Schedule {
  const ScheduleKind* kind = nullptr;  // Without one, the rate is constant.
  double peak = 0;
  double floor = 0;
  int64_t max_steps = 0;
  int64_t warmup_steps = 0;
  int64_t hold_steps = 0;
  int64_t constant_steps = 0;
  int64_t decay_steps = 0;
  std::string decay_shape = "linear";
  double power = 1;
  double decay_rate = 0.5;
  int64_t d_model = 1;
  int64_t step_size = 1;
  double gamma = 1;
  std::string mode;

  double base_lr = 0;
  double max_lr = 0;
  int64_t step_size_up = 2000;
  int64_t step_size_down = 2000;
  bool cycle_momentum = false;
  double base_momentum = 0.8;
  double max_momentum = 0.9;

  double factor = 0.1;
  int64_t patience = 10;
  double threshold = 1e-4;
  std::string threshold_mode = "rel";
  int64_t cooldown = 0;
  double eps = 1e-8;
  std::string monitor = "loss";

  // Returns the learning rate of the next update.
  double rate(const ScheduleTime& time) const { return kind != nullptr ? kind->rate(*this, time) : peak; }
  double rate(int64_t updates) const { return rate(ScheduleTime{updates}); }
  std::optional<double> momentum(int64_t updates) const;
  bool watches_plateaus() const { return kind != nullptr && kind->takes("patience"); }
};

}  // namespace trainer
