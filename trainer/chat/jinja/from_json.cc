#include "trainer/chat/jinja/from_json.h"

#include "core/utf8.h"

namespace trainer::jinja {
namespace {

Value from_string(const std::string& text, int32_t source, Budget& budget) {
  if (find_invalid_utf8(text) != kNowhere) throw InputError("a message is not UTF-8");
  budget.allow_for(text.size() + sizeof(Value));
  return make_text(text, budget, {source});
}

}  // namespace

Value from_json(const Json& json, int32_t source, Budget& budget) {
  if (json.is_string()) return from_string(json.get_ref<const std::string&>(), source, budget);
  budget.allow_for(sizeof(Value));
  if (json.is_array()) {
    Values items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item, source, budget));
    return make_sequence(std::move(items), budget, Sequence::Kind::kList, source);
  }
  if (json.is_object()) {
    Entries entries;
    entries.reserve(json.size());
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>())
      entries.emplace_back(from_string(key, source, budget), from_json(item, source, budget));
    return make_dict(std::move(entries), budget, source);
  }
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_float()) return {json.get<double>()};
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
    throw InputError("the number " + json.dump() + " needs over 64 bits, which is the limit");
  return json.is_null() ? Value{None{}} : Value{json.get<int64_t>()};
}

}  // namespace trainer::jinja
