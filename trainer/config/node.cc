#include "trainer/config/node.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "trainer/config/limits.h"

namespace trainer {

const Node* Node::find(std::string_view path) const {
  const size_t dot = path.find('.');
  const auto item = std::ranges::find(items, path.substr(0, dot), &Node::key);
  if (!is_map() || item == items.end()) return nullptr;
  return dot == std::string_view::npos ? &*item : item->find(path.substr(dot + 1));
}

Node Node::take(std::string_view name) {
  const auto found = std::ranges::find(items, name, &Node::key);
  if (found == items.end()) return {};
  Node item = std::move(*found);
  items.erase(found);
  return item;
}

void Node::merge(Node other) {
  if (!is_map() || !other.is_map()) {
    other.key = key;
    *this = std::move(other);
    return;
  }
  for (Node& item : other.items) {
    const auto mine = std::ranges::find(items, item.key, &Node::key);
    if (mine == items.end()) {
      config_limits::check_keys_in_map(items.size() + 1, item.origin);
      items.push_back(std::move(item));
    } else {
      mine->merge(std::move(item));
    }
  }
}

void Node::set(std::string_view path, Node value) {
  const size_t dot = path.rfind('.');
  Node parent{.kind = Kind::kMap, .origin = value.origin};
  value.key = path.substr(dot == std::string_view::npos ? 0 : dot + 1);
  parent.items.push_back(std::move(value));
  if (dot == std::string_view::npos) {
    merge(std::move(parent));
  } else {
    set(path.substr(0, dot), std::move(parent));
  }
}

std::string child_path(std::string_view parent, std::string_view key) {
  return parent.empty() ? std::string(key) : fmt::format("{}.{}", parent, key);
}

}  // namespace trainer
