#include "trainer/config/yaml_reader.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <optional>
#include <sstream>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/error.h"

namespace trainer {
namespace {

constexpr std::string_view kMergeKey = "<<";

class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(const YamlPlace& place, config_limits::CopyBudget& aliases)
      : place_(place), aliases_(aliases) {}

  Node take_root() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a token that can start no value, yaml-cpp reports one empty document after another, without end.
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      throw YamlSyntaxError(fmt::format("a stray comma or other punctuation at column {}", mark.column + 1),
                            mark.line + 1);
    }
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(start(Node::Kind::kNull, mark), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    Node node = start(Node::Kind::kScalar, mark);
    node.text = text;
    add(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const std::string origin = place_.origin_of(mark.line + 1);
    const auto value = anchors_.find(anchor);
    if (value == anchors_.end()) {
      throw InputError(fmt::format("{}: this alias lies inside the value that it stands for", origin));
    }
    aliases_.spend(value->second, depth(), origin);
    add(value->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = start(Node::Kind::kList, mark), .anchor = anchor});
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = start(Node::Kind::kMap, mark), .anchor = anchor});
  }
  void OnMapEnd() override { close(); }

 private:
  // A list or a map whose end has not been read yet.
  struct Collection {
    Node node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::optional<Node> key;                               // Set while the key's value is being read.
    std::unordered_map<std::string, std::string> origins;  // Where each key so far was written.
    std::vector<Node> merged;                              // The maps that its merge key names.
  };

  size_t depth() const { return place_.depth + open_.size(); }

  Node start(Node::Kind kind, const YAML::Mark& mark) const {
    Node node{.kind = kind, .origin = place_.origin_of(mark.line + 1)};
    config_limits::check_depth(depth(), node.origin);
    return node;
  }

  // As YAML defines merge keys, a map's own keys come first, and then those of each merged map in turn.
  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    for (Node& map : done.merged) {
      for (Node& item : map.items) {
        if (done.origins.emplace(item.key, item.origin).second) done.node.items.push_back(std::move(item));
      }
    }
    if (done.node.is_map()) config_limits::check_keys_in_map(done.node.items.size(), done.node.origin);
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) return add_document(std::move(node));
    Collection& parent = open_.back();
    if (parent.node.is_list()) {
      parent.node.items.push_back(std::move(node));
    } else if (parent.key) {
      add_value(parent, std::move(node));
    } else {
      add_key(parent, std::move(node));
    }
  }

  void add_document(Node node) {
    if (node.is_null()) return;
    if (!root_.is_null()) {
      if (place_.depth > 0) throw YamlSyntaxError("more text follows the value; quote the whole of it", 1);
      throw InputError(fmt::format("{}: a second YAML document starts here; a config has one", node.origin));
    }
    root_ = std::move(node);
  }

  void add_key(Collection& map, Node key) const {
    if (key.is_list() || key.is_map()) {
      throw InputError(
          fmt::format("{}: a list or a map stands where a key belongs; if it is text, quote it", key.origin));
    }
    config_limits::check_key_bytes(key.text.size(), key.origin);
    config_limits::check_keys_in_map(map.node.items.size() + 1, key.origin);
    const auto [first, is_new] = map.origins.emplace(key.text, key.origin);
    map.key = std::move(key);
    if (is_new) return;
    std::string path = place_.path;
    for (const Collection& outer : open_) {
      if (outer.key) path = child_path(path, outer.key->text);
    }
    throw InputError(fmt::format("{}: key \"{}\" is repeated; it was first set at {}", map.key->origin, path,
                                 first->second));
  }

  static void add_value(Collection& map, Node value) {
    Node key = std::exchange(map.key, std::nullopt).value_or(Node{});
    if (key.text != kMergeKey) {
      value.key = std::move(key.text);
      value.origin = std::move(key.origin);
      map.node.items.push_back(std::move(value));
      return;
    }
    if (value.is_list()) {
      map.merged = std::move(value.items);
    } else {
      map.merged.push_back(std::move(value));
    }
    for (const Node& merged : map.merged) {
      if (merged.is_map()) continue;
      throw InputError(
          fmt::format("{}: the merge key << takes a map or a list of maps, as in <<: *defaults", key.origin));
    }
  }

  const YamlPlace& place_;
  config_limits::CopyBudget& aliases_;
  std::vector<Collection> open_;
  std::unordered_map<YAML::anchor_t, Node> anchors_;
  int document_start_ = -1;
  Node root_;
};

// yaml-cpp lets a quote that is never closed take in the rest of the text, if that ends with a line break.
// Ending it with a comment instead makes this an error. Text with zero bytes is UTF-16, and is left alone.
std::string with_final_comment(const std::string& text) {
  const size_t last = text.find_last_not_of(" \t");
  if (last == std::string::npos || text[last] != '\n' || text.find('\0') != std::string::npos) return text;
  return text.substr(0, last + 1) + '#';
}

}  // namespace

Node read_yaml(const std::string& text, const YamlPlace& place, config_limits::CopyBudget& aliases) {
  std::istringstream stream(with_final_comment(text));
  TreeBuilder builder(place, aliases);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    const bool in_quotes = error.msg == YAML::ErrorMsg::EOF_IN_SCALAR;
    throw YamlSyntaxError(in_quotes ? "it ends inside quotes; close the last quote" : error.msg,
                          error.mark.line + 1);
  }
  return builder.take_root();
}

}  // namespace trainer
