#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "trainer/config/node.h"
#include "trainer/config/sections/schedule.h"

namespace trainer {
namespace {

Node* child(Node& map, const std::string& key) {
  const auto found = std::ranges::find(map.items, key, &Node::key);
  return found != map.items.end() && found->is_map() ? &*found : nullptr;
}

// Removes an item from a map and returns it, or returns null if there is none.
Node take_or_null(Node& map, const std::string& key) {
  const auto found = std::ranges::find(map.items, key, &Node::key);
  if (found == map.items.end()) return {};
  Node item = std::move(*found);
  map.items.erase(found);
  return item;
}

[[noreturn]] void refuse(const Node& item, const std::string& reason) {
  throw InputError(fmt::format("{}: {} in optim.sched {}", item.origin, item.key, reason));
}

// Takes `name`, or the last part of the class path that wins over it.
Node take_name(Node& map) {
  Node name = take_or_null(map, "name");
  for (const char* key : {"cls", "_target_"}) {
    if (Node path = take_or_null(map, key); !path.is_null()) name = std::move(path);
  }
  name.text = name.text.substr(name.text.rfind('.') + 1);
  return name;
}

// Returns the items of `args`, and of `params` within it.
Node arguments_in(Node args, const std::string& schedule) {
  if (!args.is_map()) refuse(args, "must be a map of arguments");
  const Node preset = take_name(args);
  const std::string preset_name = lowercase(preset.text);
  if (!preset.is_null() && preset_name != "auto" && preset_name != lowercase(schedule) + "params") {
    refuse(preset, fmt::format("names the preset \"{}\"; use auto or {}Params", preset.text, schedule));
  }
  if (Node params = take_or_null(args, "params"); !params.is_null()) {
    if (!params.is_map()) refuse(params, "must be a map of arguments");
    for (Node& item : params.items) {
      if (item.is_null()) continue;
      if (!take_or_null(args, item.key).is_null())
        refuse(item, "is both in args and in its params; give it once");
      args.items.push_back(std::move(item));
    }
  }
  return args;
}

}  // namespace

void reshape(ScheduleSection& /*c*/, Node& tree) {
  Node* const optim = child(tree, "optim");
  Node* const sched = optim != nullptr ? child(*optim, "sched") : nullptr;
  if (sched == nullptr) return;
  Node name = take_name(*sched);
  take_or_null(*sched, "reduce_on_plateau");  // The schedule's name already implies this flag.

  if (Node args = take_or_null(*sched, "args"); !args.is_null()) {
    for (const Node& item : sched->items) {
      if (!item.is_null() && item.key != "monitor" && item.key != "max_steps") {
        refuse(item, fmt::format("stands beside args; move it into them ({})",
                                 schedule_choices(read_schedule_name(name))));
      }
    }
    Node arguments = arguments_in(std::move(args), name.text);
    std::erase_if(arguments.items, [](const Node& item) { return item.is_null(); });
    sched->merge(std::move(arguments));
    take_or_null(*sched, "reduce_on_plateau");
  }
  // Lightning and PyTorch spell "not set" as -1.
  if (const Node* steps = sched->find("max_steps"); steps != nullptr && steps->text == "-1") {
    take_or_null(*sched, "max_steps");
  }
  if (const Node last = take_or_null(*sched, "last_epoch"); !last.is_null() && last.text != "-1") {
    refuse(last, "must be -1; a schedule goes on from the checkpoint's step");
  }
  if (name.is_null()) return;
  name.key = "name";
  sched->items.push_back(std::move(name));
}

}  // namespace trainer
