// Parses JSON that users supply, within limits, and reads its fields with errors that name them.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer::user_json {

using Json = nlohmann::json;

inline constexpr size_t kMaxDepth = 64;

// Strings end to end, since a vocabulary has too many to allocate one by one.
class StringList {
 public:
  void add(std::string_view text) {
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }
  size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return std::string_view(bytes_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

 private:
  std::string bytes_;
  std::vector<size_t> ends_{0};
};

// A tokenizer's model.vocab and model.merges, which would take most of the time as a tree.
struct BpeLists {
  StringList tokens;
  std::vector<uint64_t> ids;
  StringList merges;  // Left, right, left, right, ...
};

// With `lists`, those two are left empty in the result. The InputErrors of this file name no file.
Json parse(std::string_view text, BpeLists* lists = nullptr);

// Null if there is no such field.
const Json& field(const Json& object, const char* name);
const std::string& text_field(const Json& object, const char* name);
bool flag_field(const Json& object, const char* name, bool fallback);
// A missing list is an empty one.
const Json::array_t& list_field(const Json& object, const char* name);

}  // namespace trainer::user_json
