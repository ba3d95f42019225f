#include "trainer/config/interpolate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "trainer/config/limits.h"

namespace trainer {
namespace {

// Returns our key for one that a pasted block of NeMo's refers to, or else `name`.
std::string own_name(const std::string& name) {
  for (const char* width : {"model.encoder.d_model", "model.encoder.transformer.hidden_size",
                            "model.model_defaults.enc_hidden", "model.model_defaults.enc_final"}) {
    if (name == width) return "model.hidden_size";
  }
  return name.starts_with("model.optim.") ? name.substr(name.find('.') + 1) : name;
}

class Interpolator {
 public:
  Interpolator(const Node& tree, const Node& defaults, const Variables& variables)
      : tree_(tree), defaults_(defaults), variables_(variables) {}

  // `node` lies `depth` maps and lists deep.
  Node resolve(Node node, size_t depth) {
    for (Node& item : node.items) item = resolve(std::move(item), depth + 1);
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
      Node value = look_up(own_name(name), depth, node.origin);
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
  Node look_up(const std::string& name, size_t depth, const std::string& origin) {
    if (name.starts_with("env:")) {
      const std::string variable = name.substr(4);
      const auto text = variables_(variable);
      if (!text)
        throw InputError(fmt::format("{}: the environment variable {} is not set", origin, variable));
      Node value = Node::scalar(*text);
      copies_.spend(value, depth, origin);
      return value;
    }
    if (std::ranges::count(in_progress_, name) > 0) {
      throw InputError(fmt::format("{}: these keys refer to each other in a cycle: {} -> {}", origin,
                                   fmt::join(in_progress_, " -> "), name));
    }
    const Node* target = tree_.find(name);
    if (target == nullptr || target->is_null()) target = defaults_.find(name);
    if (target == nullptr || target->is_null()) {
      throw InputError(
          fmt::format("{}: ${{{}}} names no key that has a value; write a full path, as in "
                      "${{data.seq_length}}, or the value itself",
                      origin, name));
    }
    if (in_progress_.size() == config_limits::kReferenceChain) {
      throw InputError(fmt::format("{}: ${{{}}} makes too long a chain of references; the limit is {}",
                                   origin, name, config_limits::kReferenceChain));
    }
    copies_.spend(*target, depth, origin);
    in_progress_.push_back(name);
    Node value = resolve(*target, depth);
    in_progress_.pop_back();
    return value;
  }

  const Node& tree_;
  const Node& defaults_;
  const Variables& variables_;
  std::vector<std::string> in_progress_;
  config_limits::CopyBudget copies_{"references"};
};

}  // namespace

Node interpolate(const Node& tree, const Node& defaults, const Variables& variables) {
  return Interpolator(tree, defaults, variables).resolve(tree, 0);
}

Node escape_interpolation(Node tree) {
  for (Node& item : tree.items) item = escape_interpolation(std::move(item));
  const std::string text = std::exchange(tree.text, "");
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.compare(at, 2, "${") == 0) tree.text += '$';
    tree.text += text[at];
  }
  return tree;
}

}  // namespace trainer
