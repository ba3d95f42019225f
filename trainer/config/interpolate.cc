#include "trainer/config/interpolate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace trainer {
namespace {

class Interpolator {
 public:
  Interpolator(const Node& tree, const Node& defaults, const Variables& variables)
      : tree_(tree), defaults_(defaults), variables_(variables) {}

  Node resolve(Node node) {
    for (Node& item : node.items) item = resolve(std::move(item));
    if (!node.is_scalar()) return node;

    const std::string text = std::exchange(node.text, "");
    size_t done = 0;
    for (size_t open = text.find("${"); open != std::string::npos; open = text.find("${", done)) {
      node.text += text.substr(done, open - done);
      if (open > done && text[open - 1] == '$') {
        node.text += '{';
        done = open + 2;
        continue;
      }
      const size_t close = text.find('}', open);
      if (close == std::string::npos)
        throw InputError(fmt::format("{}: \"{}\" lacks a }}", node.origin, text));
      const std::string name = text.substr(open + 2, close - open - 2);
      Node value = look_up(name, node.origin);
      if (open == 0 && close + 1 == text.size()) {
        value.key = node.key;
        value.origin = node.origin;
        return value;
      }
      if (!value.is_scalar()) {
        throw InputError(
            fmt::format("{}: ${{{}}} is a list or a map, so it cannot be part of a text", node.origin, name));
      }
      node.text += value.text;
      done = close + 1;
    }
    node.text += text.substr(done);
    return node;
  }

 private:
  Node look_up(const std::string& name, const std::string& origin) {
    if (name.starts_with("env:")) {
      const std::string variable = name.substr(4);
      if (const auto value = variables_(variable)) return Node::scalar(*value);
      throw InputError(fmt::format("{}: the environment variable {} is not set", origin, variable));
    }
    if (std::ranges::count(in_progress_, name) > 0) {
      throw InputError(fmt::format("{}: these keys refer to each other in a cycle: {} -> {}", origin,
                                   fmt::join(in_progress_, " -> "), name));
    }
    const Node* target = tree_.find(name);
    if (target == nullptr || target->is_null()) target = defaults_.find(name);
    if (target == nullptr || target->is_null()) {
      throw InputError(fmt::format(
          "{}: ${{{}}} names no key that has a value; write a full path, as in ${{data.seq_length}}", origin,
          name));
    }
    in_progress_.push_back(name);
    Node value = resolve(*target);
    in_progress_.pop_back();
    return value;
  }

  const Node& tree_;
  const Node& defaults_;
  const Variables& variables_;
  std::vector<std::string> in_progress_;
};

}  // namespace

Node interpolate(const Node& tree, const Node& defaults, const Variables& variables) {
  return Interpolator(tree, defaults, variables).resolve(tree);
}

Node escape_interpolation(Node tree) {
  for (Node& item : tree.items) item = escape_interpolation(std::move(item));
  for (size_t at = tree.text.find("${"); at != std::string::npos; at = tree.text.find("${", at + 3)) {
    tree.text.insert(at, "$");
  }
  return tree;
}

}  // namespace trainer
