#include "trainer/config/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/file.h"

namespace trainer {
namespace {

constexpr const char* kCommandLine = "command line";

using OriginOf = std::function<std::string(const YAML::Mark&)>;

Node convert(const YAML::Node& yaml, const std::string& path, const OriginOf& origin_of, int depth = 0) {
  constexpr int kMaxDepth = 16;  // An alias can make a value contain itself.
  Node node{.origin = origin_of(yaml.Mark())};
  if (depth > kMaxDepth) throw InputError(fmt::format("{}: this value is nested too deeply", node.origin));
  if (yaml.IsScalar()) {
    node.kind = Node::Kind::kScalar;
    node.text = yaml.Scalar();
  } else if (yaml.IsSequence()) {
    node.kind = Node::Kind::kList;
    for (const YAML::Node& item : yaml) node.items.push_back(convert(item, path, origin_of, depth + 1));
  } else if (yaml.IsMap()) {
    node.kind = Node::Kind::kMap;
    for (const auto& entry : yaml) {
      const std::string key = entry.first.Scalar();
      Node item = convert(entry.second, child_path(path, key), origin_of, depth + 1);
      item.key = key;
      item.origin = origin_of(entry.first.Mark());
      if (const auto first = std::ranges::find(node.items, key, &Node::key); first != node.items.end()) {
        throw InputError(fmt::format("{}: key \"{}\" is repeated; it was first set at {}", item.origin,
                                     child_path(path, key), first->origin));
      }
      node.items.push_back(std::move(item));
    }
  }
  return node;
}

// Causes of a syntax error that an editor does not show.
const char* hint_for(const std::string& text) {
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  if (text.find("\u00a0") != std::string::npos) return "; replace its non-breaking spaces with plain ones";
  if (text.find('\r') != std::string::npos && text.find('\n') == std::string::npos) {
    return "; end its lines with LF or CRLF, not CR";
  }
  return "";
}

Node load_file(const std::filesystem::path& file, std::vector<std::filesystem::path> includers) {
  Node tree = parse_yaml(read_file(file), file.string());
  const auto base = std::ranges::find(tree.items, "base", &Node::key);
  if (base == tree.items.end()) return tree;

  includers.push_back(std::filesystem::weakly_canonical(file));
  Node merged{.kind = Node::Kind::kMap};
  for (const Node& name : base->is_list() ? base->items : std::vector{*base}) {
    if (name.is_null()) continue;
    const std::filesystem::path path = file.parent_path() / name.text;
    if (!name.is_scalar() || !std::filesystem::is_regular_file(path)) {
      throw InputError(fmt::format("{}: base {} is not a file; it is looked for beside {}", name.origin,
                                   to_inline_yaml(name), file.string()));
    }
    if (std::ranges::count(includers, std::filesystem::weakly_canonical(path)) > 0) {
      throw InputError(fmt::format("{}: base {} leads back to itself", name.origin, name.text));
    }
    merged.merge(load_file(path, includers));
  }
  tree.items.erase(base);
  merged.merge(std::move(tree));
  return merged;
}

Node parse_override_value(const std::string& key, const std::string& text) {
  try {
    return convert(YAML::Load(text), key, [](const YAML::Mark&) { return kCommandLine; });
  } catch (const YAML::Exception& error) {
    // A glob such as *.txt is no valid YAML, but can mean only one thing.
    if (text.starts_with('*')) return {.kind = Node::Kind::kScalar, .text = text, .origin = kCommandLine};
    throw InputError(fmt::format("{}: {}={} is not valid YAML: {}", kCommandLine, key, text, error.msg));
  }
}

void emit(YAML::Emitter& out, const Node& node) {
  if (node.is_null()) out << YAML::Null;
  if (node.is_scalar()) out << node.text;
  if (node.is_list()) {
    out << YAML::Flow << YAML::BeginSeq;
    for (const Node& item : node.items) emit(out, item);
    out << YAML::EndSeq;
  }
  if (node.is_map()) {
    out << YAML::BeginMap;
    for (const Node& item : node.items) emit(out << YAML::Key << item.key << YAML::Value, item);
    out << YAML::EndMap;
  }
}

std::string emit(const Node& node, YAML::EMITTER_MANIP map_style) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  out.SetMapFormat(map_style);
  emit(out, node);
  return out.c_str();
}

}  // namespace

Node parse_yaml(const std::string& text, const std::string& name) {
  const auto origin_of = [&](const YAML::Mark& mark) { return fmt::format("{}:{}", name, mark.line + 1); };
  std::vector<YAML::Node> documents;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    throw InputError(
        fmt::format("{}: not valid YAML: {}{}", origin_of(error.mark), error.msg, hint_for(text)));
  }
  if (documents.empty()) return {.kind = Node::Kind::kMap};
  if (documents.size() > 1) {
    throw InputError(fmt::format("{}: a second YAML document starts here; a config has one",
                                 origin_of(documents[1].Mark())));
  }
  if (!documents[0].IsMap()) {
    throw InputError(fmt::format("{}: a config is a map of sections, such as \"trainer:\" and \"model:\"",
                                 origin_of(documents[0].Mark())));
  }
  return convert(documents[0], "", origin_of);
}

Node load_layers(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  Node tree = load_file(file, {});
  tree.origin = file.string();
  std::set<std::string> seen;
  for (const std::string& text : overrides) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == text.size()) {
      throw InputError(fmt::format("{}: \"{}\" is not an override; write KEY=VALUE, as in optim.lr=3e-4",
                                   kCommandLine, text));
    }
    const std::string key = text.substr(0, equals);
    if (!seen.insert(key).second) {
      throw InputError(fmt::format("{}: key \"{}\" is repeated; give it once", kCommandLine, key));
    }
    tree.set(key, parse_override_value(key, text.substr(equals + 1)));
  }
  return tree;
}

std::string to_yaml(const Node& node) { return emit(node, YAML::Block) + "\n"; }

std::string to_inline_yaml(const Node& node) { return emit(node, YAML::Flow); }

}  // namespace trainer
