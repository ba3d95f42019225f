// Builds a JSON tree from the library's SAX events, within a limit on nesting, which the library lacks.
// A reader that streams a large part of a file into a structure of its own derives from the builder.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json/json.h"

namespace trainer {

// The reason why a parse stopped.
struct JsonFault {
  enum class Kind : uint8_t { kSyntax, kTooDeep, kRepeatedKey };

  Kind kind = Kind::kSyntax;
  std::string detail;   // This holds the library's message, or the repeated key.
  size_t position = 0;  // Bytes are counted from 1.
};

enum class RepeatedKeys : uint8_t { kLastCounts, kRefused };

// Each event returns false to stop the parse, after recording a fault.
template <typename Tree>
class JsonBuilder {
 public:
  explicit JsonBuilder(RepeatedKeys repeated_keys = RepeatedKeys::kLastCounts)
      : repeated_keys_(repeated_keys) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(typename Tree::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Tree::object()); }
  bool start_array(size_t /*size*/) { return open(Tree::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    key_.swap(name);
    if (repeated_keys_ == RepeatedKeys::kLastCounts || !open_.back()->contains(key_)) return true;
    return stop({JsonFault::Kind::kRepeatedKey, key_});
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) {
    return stop({JsonFault::Kind::kSyntax, error.what(), position});
  }

  Tree take_tree() { return std::move(root_); }
  const JsonFault& fault() const { return fault_; }

 protected:
  // Returns how many objects and arrays are open.
  size_t depth() const { return open_.size(); }
  const std::string& last_key() const { return key_; }

 private:
  Tree& place(Tree value) {
    if (open_.empty()) return root_ = std::move(value);
    if (open_.back()->is_array()) return open_.back()->emplace_back(std::move(value));
    return (*open_.back())[key_] = std::move(value);
  }

  bool add(Tree value) {
    place(std::move(value));
    return true;
  }

  bool open(Tree empty) {
    if (depth() == kMaxJsonDepth) return stop({JsonFault::Kind::kTooDeep});
    open_.push_back(&place(std::move(empty)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  bool stop(JsonFault fault) {
    fault_ = std::move(fault);
    return false;
  }

  RepeatedKeys repeated_keys_;
  Tree root_;
  std::vector<Tree*> open_;
  std::string key_;
  JsonFault fault_;
};

// Throws an InputError that names no file.
[[noreturn]] void refuse_json(std::string_view text, const JsonFault& fault);

// The library would take a zero byte for the end of the text, so this throws an InputError for one.
void refuse_zero_byte(std::string_view text);

// Does what `parse_json(text)` does, but sends the events to `builder`.
template <typename Builder>
UnorderedJson parse_json(std::string_view text, Builder& builder) {
  refuse_zero_byte(text);
  if (!UnorderedJson::sax_parse(text, &builder)) refuse_json(text, builder.fault());
  return builder.take_tree();
}

}  // namespace trainer
