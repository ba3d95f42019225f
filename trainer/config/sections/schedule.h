// The `optim.sched` keys. What is empty takes the named schedule's default.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/config/section.h"

namespace trainer {

struct Node;

struct ScheduleSection {
  std::optional<std::string> name;
  std::optional<int64_t> max_steps;
  std::optional<int64_t> warmup_steps;
  std::optional<double> warmup_ratio;
  std::optional<int64_t> hold_steps;
  std::optional<double> hold_ratio;
  std::optional<int64_t> constant_steps;
  std::optional<double> constant_ratio;
  std::optional<int64_t> decay_steps;
  std::optional<double> decay_ratio;
  std::optional<std::string> decay_shape;
  std::optional<double> min_lr;
  std::optional<double> min_lr_ratio;
  std::optional<double> power;
  std::optional<bool> cycle;
  std::optional<double> decay_rate;
  std::optional<int64_t> d_model;
  std::optional<int64_t> step_size;
  std::optional<double> gamma;
  std::optional<std::string> mode;
  std::optional<double> base_lr;
  std::optional<double> max_lr;
  std::optional<int64_t> step_size_up;
  std::optional<int64_t> step_size_down;
  std::optional<bool> cycle_momentum;
  std::optional<double> base_momentum;
  std::optional<double> max_momentum;
  std::optional<std::string> monitor;
  std::optional<double> factor;
  std::optional<int64_t> patience;
  std::optional<double> threshold;
  std::optional<std::string> threshold_mode;
  std::optional<int64_t> cooldown;
  std::optional<double> eps;
};

// Turns NeMo's other forms of the block into flat keys.
void reshape(ScheduleSection& c, Node& tree);
// Returns the schedule's name in its own spelling, or nothing if there is no such schedule.
std::optional<std::string> read_schedule_name(const Node& name);
std::vector<std::string> schedule_arguments(const std::string& schedule);
// Returns a phrase such as "StepLR takes step_size, gamma". Without a schedule, it lists their names.
std::string schedule_choices(const std::optional<std::string>& schedule);

void declare(KeyTable& t, ScheduleSection& c);
void settle(ScheduleSection& c, const Config& config);

}  // namespace trainer
