#include "trainer/tokenizer/json.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/utf8.h"

namespace trainer::user_json {
namespace {

// Receives the library's parsing events.
class Builder {
 public:
  Builder(std::string_view text, BpeLists* lists) : text_(text), lists_(lists) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (list_ != List::kVocabulary) return add(value);
    lists_->tokens.add(key_);
    lists_->ids.push_back(value);
    return true;
  }

  bool string(std::string& value) {
    if (list_ == List::kPair) {
      lists_->merges.add(value);
    } else if (list_ == List::kMerges) {
      const size_t space = value.find(' ');
      if (space == std::string::npos) refuse_entry();
      lists_->merges.add(std::string_view(value).substr(0, space));
      lists_->merges.add(std::string_view(value).substr(space + 1));
    } else {
      add(std::move(value));
    }
    return true;
  }

  bool key(std::string& name) {
    key_.swap(name);
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Json::object(), "vocab", List::kVocabulary); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (list_ != List::kMerges) return open(Json::array(), "merges", List::kMerges);
    list_ = List::kPair;
    pair_start_ = lists_->merges.size();
    return true;
  }

  bool end_array() {
    if (list_ != List::kPair) return close();
    if (lists_->merges.size() != pair_start_ + 2) refuse_entry();
    list_ = List::kMerges;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) {
    // The library's text starts with a code and a place, and may go on to quote a whole string.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find(']') + 2 : dash + 3);
    throw InputError(fmt::format("not valid JSON at byte {}: {}", std::min(position, text_.size()),
                                 cause.substr(0, std::min<size_t>(cause.find("; last read"), 160))));
  }

  Json root;

 private:
  enum class List : uint8_t { kNone, kVocabulary, kMerges, kPair };

  [[noreturn]] void refuse_entry() const {
    if (list_ == List::kVocabulary) {
      throw InputError(fmt::format("the id of {} in model.vocab is not a whole number", excerpt(key_)));
    }
    const size_t index = (list_ == List::kPair ? pair_start_ : lists_->merges.size()) / 2;
    throw InputError(fmt::format("model.merges[{}] is not a pair of tokens", index));
  }

  Json& place(Json value) {
    if (list_ != List::kNone) refuse_entry();
    if (open_.empty()) return root = std::move(value);
    if (open_.back()->is_array()) return open_.back()->emplace_back(std::move(value));
    return (*open_.back())[key_] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json empty, std::string_view list_name, List list) {
    if (open_.size() == kMaxDepth) {
      throw InputError(fmt::format("the JSON is nested more than {} deep, which is the limit", kMaxDepth));
    }
    if (open_.size() == 1) in_model_ = lists_ != nullptr && key_ == "model" && empty.is_object();
    open_.push_back(&place(std::move(empty)));
    if (in_model_ && open_.size() == 3 && key_ == list_name) list_ = list;
    return true;
  }

  bool close() {
    list_ = List::kNone;
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  BpeLists* lists_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  List list_ = List::kNone;
  size_t pair_start_ = 0;
};

[[noreturn]] void refuse_field(const char* name, const Json& value, const char* expected) {
  throw InputError(fmt::format("\"{}\" must be {}, but is {}{}", name, expected,
                               value.is_null() ? "missing or " : "of type ", value.type_name()));
}

}  // namespace

Json parse(std::string_view text, BpeLists* lists) {
  // The library would take it for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw InputError(fmt::format("not valid JSON at byte {}: a zero byte", zero + 1));
  }
  Builder builder(text, lists);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return std::move(builder.root);
}

const Json& field(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

const std::string& text_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.is_string()) refuse_field(name, value, "a string");
  return value.get_ref<const std::string&>();
}

bool flag_field(const Json& object, const char* name, bool fallback) {
  const Json& value = field(object, name);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) refuse_field(name, value, "true or false");
  return value.get<bool>();
}

const Json::array_t& list_field(const Json& object, const char* name) {
  static const Json::array_t kEmpty;
  const Json& value = field(object, name);
  if (value.is_null()) return kEmpty;
  if (!value.is_array()) refuse_field(name, value, "a list");
  return value.get_ref<const Json::array_t&>();
}

}  // namespace trainer::user_json
