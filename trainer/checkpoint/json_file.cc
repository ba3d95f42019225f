#include "trainer/checkpoint/json_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "core/file.h"
#include "core/text.h"

namespace trainer {
namespace {

std::string shortened(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

// Walks the text without building a tree, and stops at the first fault.
class Checker final : public nlohmann::json_sax<UnorderedJson> {
 public:
  std::string fault;

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fault = fmt::format("the key {} occurs twice", quote(name));
    return fault.empty();
  }

  bool parse_error(size_t /*place*/, const std::string& /*token*/,
                   const UnorderedJson::exception& error) override {
    const std::string what = error.what();  // Starts with a code in brackets.
    fault = shortened(what.substr(what.find(']') + 2), 240);
    // It quotes the text, which need not be UTF-8.
    std::ranges::replace_if(fault, [](unsigned char c) { return c >= 0x80; }, '?');
    return false;
  }

 private:
  bool enter() {
    keys_.emplace_back();
    if (keys_.size() > kMaxJsonDepth) fault = fmt::format("it nests deeper than {} levels", kMaxJsonDepth);
    return fault.empty();
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // Of each open object or array.
};

}  // namespace

void check_json(std::string_view text, const std::filesystem::path& path) {
  if (Checker checker; !UnorderedJson::sax_parse(text, &checker)) {
    throw InputError(fmt::format("{}: not the JSON expected: {}", path.string(), checker.fault));
  }
}

std::string read_small_file(const std::filesystem::path& path, int64_t limit) {
  if (std::filesystem::exists(path)) {
    if (!std::filesystem::is_regular_file(path))
      throw InputError(fmt::format("{}: not a plain file", path.string()));
    if (const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path)); bytes > limit) {
      throw InputError(fmt::format("{}: has {} bytes, and the limit for such a file is {}", path.string(),
                                   with_commas(bytes), byte_size(limit)));
    }
  }
  return read_file(path);
}

std::string quote(const UnorderedJson& value) {
  return shortened(value.dump(-1, ' ', /*ensure_ascii=*/true, UnorderedJson::error_handler_t::replace), 120);
}

}  // namespace trainer
