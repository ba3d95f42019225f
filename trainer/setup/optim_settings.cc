#include "trainer/setup/optim_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "optim/registry.h"
#include "trainer/config/yaml.h"

namespace trainer {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches(const ParameterGroup& group, const std::string& name) {
  return std::ranges::any_of(group.patterns,
                             [&](const std::string& pattern) { return matches(pattern, name); });
}

}  // namespace

std::optional<OptimizerOptions> optimizer_options(const Config& config) {
  if (!config.trains) return std::nullopt;
  return OptimizerOptions{.name = config.optim.name,
                          .arguments = config.optim.arguments,
                          .clip_norm = config.trainer.gradient_clip_val,
                          .state_precision = config.optim.state_precision,
                          .seed = static_cast<uint64_t>(config.run.seed),
                          .sub_group_size = config.parallel.sub_group_size.value_or(0),
                          .offload = config.parallel.offload,
                          .offload_dir = config.parallel.offload_dir.value_or("")};
}

// The first group that matches a tensor and sets `freeze` decides whether it is frozen.
std::function<bool(const std::string& name)> frozen_tensors(const Config& config) {
  if (!config.trains) return freeze_everything;
  return [groups = config.optim.groups](const std::string& name) {
    for (const ParameterGroup& group : groups) {
      if (group.freeze && matches(group, name)) return *group.freeze;
    }
    return false;
  };
}

std::vector<ParameterSettings> parameter_settings(const Config& config, const ParameterTable& table) {
  const std::vector<Parameter>& parameters = table.parameters();
  for (const ParameterGroup& group : config.optim.groups) {
    for (const std::string& pattern : group.patterns) {
      if (std::ranges::any_of(parameters,
                              [&](const Parameter& parameter) { return matches(pattern, parameter.name); }))
        continue;
      config.refuse("optim.groups",
                    fmt::format("has the pattern \"{}\", which matches no tensor; their names are like {} "
                                "and {}, and * stands for anything",
                                pattern, parameters.front().name, parameters[parameters.size() / 2].name));
    }
  }
  std::vector<ParameterSettings> all;
  for (const Parameter& parameter : parameters) {
    ParameterSettings& settings = all.emplace_back();
    if (parameter.decay) settings.weight_decay = config.optim.arguments.number("weight_decay");
    for (const ParameterGroup& group : std::views::reverse(config.optim.groups)) {
      if (!matches(group, parameter.name)) continue;
      settings = {group.lr_multiplier.value_or(settings.rate_multiplier),
                  group.weight_decay.value_or(settings.weight_decay)};
    }
  }
  if (config.trains && std::ranges::all_of(parameters, &Parameter::frozen))
    config.refuse("optim.groups", "freezes every tensor, which leaves nothing to train");
  return all;
}

// A momentum of 0 keeps no buffer that a schedule could then use.
bool has_momentum(const Config& config) {
  return config.optim.arguments.has("betas") || config.optim.arguments.number("momentum") > 0;
}

std::vector<std::string> describe_optimizer(const Config& config, const ParameterTable& table) {
  const OptimSection& optim = config.optim;
  std::vector<std::string> arguments;
  if (optim.lr) arguments.push_back(fmt::format("lr={}", *optim.lr));
  for (const Argument& argument : optimizer_entry(optim.name).arguments) {
    arguments.push_back(argument.name + "=" +
                        to_inline_yaml(to_node(optim.arguments.values.at(argument.name))));
  }
  std::vector<std::string> lines = {fmt::format(
      "{}({}), gradient_clip_val={}{}", optim.name, fmt::join(arguments, ", "),
      config.trainer.gradient_clip_val, optim.state_precision == DType::kF32 ? "" : ", moments in bf16")};
  for (const ParameterGroup& group : optim.groups) {
    int64_t count = 0;
    for (const Parameter& parameter : table.parameters())
      count += matches(group, parameter.name) ? parameter.size() : 0;
    std::string line =
        fmt::format("{} ({} parameters):", fmt::join(group.patterns, ", "), with_commas(count));
    if (group.lr_multiplier) line += fmt::format(" lr_multiplier={}", *group.lr_multiplier);
    if (group.weight_decay) line += fmt::format(" weight_decay={}", *group.weight_decay);
    if (group.freeze) line += fmt::format(" freeze={}", *group.freeze);
    lines.push_back(std::move(line));
  }
  lines.insert(lines.end(), optim.notes.begin(), optim.notes.end());
  return lines;
}

}  // namespace trainer
