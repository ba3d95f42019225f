// A YAML value that remembers where it was written. Scalars stay text until a key's type reads them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

struct Node {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string text;         // Only a scalar has text.
  std::vector<Node> items;  // Only a list or a map has items.
  std::string key;          // Only an item of a map has a key.
  std::string origin;       // "run.yaml:14", or "command line".

  static Node scalar(std::string text) { return {Kind::kScalar, std::move(text)}; }

  bool is_null() const { return kind == Kind::kNull; }
  bool is_scalar() const { return kind == Kind::kScalar; }
  bool is_list() const { return kind == Kind::kList; }
  bool is_map() const { return kind == Kind::kMap; }

  // Returns the value at a dotted path, or null if there is none.
  const Node* find(std::string_view path) const;
  // Removes an item of a map and returns it, or returns null if there is none.
  Node take(std::string_view name);
  // Maps merge item by item; anything else replaces what was there.
  void merge(Node other);
  // Merges `value` in at a dotted path.
  void set(std::string_view path, Node value);
};

// "a" and "b" give "a.b"; an empty parent gives "b".
std::string child_path(std::string_view parent, std::string_view key);

}  // namespace trainer
