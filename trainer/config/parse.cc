#include "trainer/config/parse.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "trainer/config/keys.h"
#include "trainer/config/suggest.h"
#include "trainer/config/yaml.h"

namespace trainer {
namespace {

// The tree of defaults leaves out the required keys. Any other tree leaves out the many arguments that its
// optimizer and schedule do not take.
Node to_tree(const std::vector<Key>& keys, bool as_defaults) {
  Node tree;
  for (const Key& key : keys) {
    if (as_defaults ? key.required : key.value.is_null() && key.name.starts_with("optim.")) continue;
    tree.set(key.name, key.value);
  }
  return tree;
}

// Drops the arguments in `section` that only other optimizers or schedules take.
std::vector<Key> keys_that_apply(std::vector<Key> keys, const std::string& section,
                                 std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"name", "groups", "state_precision", "max_steps", "monitor"});
  std::erase_if(keys, [&](const Key& key) {
    const size_t dot = key.name.rfind('.');
    return key.name.substr(0, dot) == section && std::ranges::count(arguments, key.name.substr(dot + 1)) == 0;
  });
  return keys;
}

// Where the keys depend on the optimizer or the schedule, it offers only those that apply, and lists them.
std::string advice_on(const Node& unknown, const Node& section, const std::string& path,
                      const std::vector<Key>& keys, const Config& config) {
  const std::string name = child_path(path, unknown.key);
  const auto advice = [&](const std::vector<Key>& offered, const std::string& choices) {
    return fmt::format("{} ({})", suggest_key(name, unknown, offered), choices);
  };
  if (path == "optim") {
    return advice(keys_that_apply(keys, path, optimizer_arguments(config.optim.name)),
                  argument_choices(config.optim.name));
  }
  if (path != "optim.sched") return suggest_key(name, unknown, keys);
  const Node* chosen = section.find("name");
  const auto schedule = chosen != nullptr ? read_schedule_name(*chosen) : std::nullopt;
  return advice(schedule ? keys_that_apply(keys, path, schedule_arguments(*schedule)) : keys,
                schedule_choices(schedule));
}

// A type that throws an error of its own names the value by its key, which should be the full path.
Node renamed(Node value, const std::string& name) {
  value.key = name;
  return value;
}

// Returns the value as an error quotes it, cut short if it is long.
std::string shown(const Node& value) {
  constexpr size_t kShownBytes = 200;
  std::string text = value.is_scalar() ? '"' + value.text + '"' : to_inline_yaml(value);
  if (text.size() <= kShownBytes) return text;
  size_t end = kShownBytes;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // The cut must not split a UTF-8 character.
  return text.substr(0, end) + "...";
}

void read_section(const Node& section, const std::string& path, const KeyTable& table, Config& config) {
  const std::vector<Key>& keys = table.keys();
  for (const Node& item : section.items) {
    const std::string name = child_path(path, item.key);
    if (!is_key_or_section(name, keys)) {
      throw InputError(fmt::format("{}: unknown key \"{}\"; {}", item.origin, name,
                                   advice_on(item, section, path, keys, config)));
    }
    if (item.key.find('.') != std::string::npos) {
      throw InputError(fmt::format("{}: \"{}\" is dotted, as on the command line; in a file, nest it",
                                   item.origin, item.key));
    }
    if (item.is_null()) continue;
    const auto key = std::ranges::find(keys, name, &Key::name);
    const bool is_section = key == keys.end();
    if (is_section ? !item.is_map() : !table.read(name, renamed(item, name))) {
      throw InputError(fmt::format("{}: {} must be {}, not {}", item.origin, name,
                                   is_section ? "a map of keys" : key->type, shown(item)));
    }
    config.origins[name] = item.origin;
    if (is_section) read_section(item, name, table, config);
  }
}

}  // namespace

void Config::refuse(const std::string& key, const std::string& reason) const {
  throw InputError(fmt::format("{}: {} {}", is_set(key) ? origins.at(key) : file, key, reason));
}

void Config::refuse_both(const std::string& key, const std::string& other) const {
  if (is_set(key) && is_set(other)) {
    refuse(key, fmt::format("contradicts {} at {}; set one of them to null", other, origins.at(other)));
  }
}

Config parse_config(const Node& layers, const Variables& variables, bool trains) {
  Config config;
  config.trains = trains;
  config.file = layers.origin;
  config.run.dir = ("runs" / std::filesystem::path(config.file).stem()).string();
  KeyTable table;
  config.for_each_section([&](auto& section) { declare(table, section); });
  const std::vector<Key>& keys = table.keys();
  Node tree = interpolate(layers, to_tree(keys, /*as_defaults=*/true), variables);
  config.for_each_section([&](auto& section) {
    if constexpr (requires { reshape(section, tree); }) reshape(section, tree);
  });
  read_section(tree, "", table, config);
  for (const Key& key : keys) {
    if (key.required && !config.is_set(key.name)) config.refuse(key.name, "is required: " + key.type);
  }
  config.for_each_section([&](auto& section) {
    if constexpr (requires { settle(section, config); }) settle(section, config);
  });
  return config;
}

std::string to_yaml(const Config& config) {
  return to_yaml(escape_interpolation(to_tree(keys_of(config), /*as_defaults=*/false)));
}

Config parse_saved_config(const std::string& yaml, const std::string& name) {
  Node tree = parse_yaml(yaml, name);
  tree.origin = name;
  return parse_config(tree, [](const std::string&) { return std::nullopt; });
}

std::string key_reference() {
  std::string page = "| Key | Value | Default | On resume | Meaning |\n|---|---|---|---|---|\n";
  for (const Key& key : keys_of(Config{})) {
    const Node value = key.required ? Node{} : key.value;
    std::string shown = value.is_scalar() && value.text.empty() ? "null" : to_inline_yaml(value);
    const char* change = key.change == Change::kFree ? "free" : "fixed";
    page += fmt::format("| `{}` | {} | {} | {} | {} |\n", key.name, key.type,
                        key.required ? "required" : "`" + shown + "`",
                        key.change == Change::kLaterEnd ? "later" : change, key.help);
  }
  return page;
}

}  // namespace trainer
