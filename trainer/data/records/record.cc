#include "trainer/data/records/record.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/json/json.h"
#include "core/text.h"
#include "core/utf8.h"

namespace trainer {

bool equal_in_any_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a == b || lowercase(a) == lowercase(b));
}

std::string list_of_names(std::span<const std::string> names) {
  constexpr size_t kShown = 8;
  std::string text = names.empty() ? "no field" : "";
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " and " : ", ";
    text += excerpt(names[i]);
  }
  return names.size() > kShown ? text + " and others" : text;
}

DataRecord::DataRecord(const Rows& rows, size_t row, const Fields& names) : json_(std::make_unique<Json>()) {
  rows.read(row, *json_);
  if (!json_->is_object())
    throw InputError(fmt::format("each record must be one JSON object, not of type {}", json_->type_name()));
  for (const auto& [key, value] : json_->get_ref<const Json::object_t&>()) {
    for (const auto& [ours, theirs] : names) {
      if (!equal_in_any_case(key, theirs)) continue;
      const auto earlier = std::ranges::find(fields_, ours, &Field::name);
      if (earlier == fields_.end()) {
        fields_.push_back({ours, &key, &value});
      } else if (key == theirs) {
        *earlier = {ours, &key, &value};
      } else if (*earlier->key != theirs) {
        earlier->rival = &key;
      }
    }
  }
}

DataRecord::~DataRecord() = default;

const DataRecord::Field* DataRecord::find(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &Field::name);
  return found == fields_.end() ? nullptr : &*found;
}

const Json& DataRecord::value(std::string_view name) const {
  static const Json kNull;
  const Field* field = find(name);
  if (field != nullptr && field->rival != nullptr) {
    throw SettingsError(
        fmt::format("both {} and {} could be {}; choose with fields: {{{}: {}}} on the source",
                    excerpt(*field->key), excerpt(*field->rival), excerpt(name), name, *field->key));
  }
  return field != nullptr ? *field->value : kNull;
}

bool DataRecord::is_present(std::string_view name) const {
  const Field* field = find(name);
  return field != nullptr && !field->value->is_null();
}

bool DataRecord::is_filled(std::string_view name) const {
  const Field* field = find(name);
  if (field == nullptr) return false;
  return field->value->is_string() ? !field->value->get_ref<const std::string&>().empty()
                                   : !field->value->empty();
}

bool DataRecord::is_list_of_objects(std::string_view name) const {
  const Json& list = value(name);
  return list.is_array() && !list.empty() && list.front().is_object();
}

bool DataRecord::is_yes_or_no(std::string_view name) const {
  const Json& found = value(name);
  if (found.is_number()) return found.get<double>() == 0 || found.get<double>() == 1;
  if (!found.is_string()) return found.is_boolean();
  const std::string word = lowercase(found.get_ref<const std::string&>());
  return word == "true" || word == "false" || word == "0" || word == "1";
}

const std::string& DataRecord::text(std::string_view name) const {
  const Json& found = value(name);
  if (found.is_string()) return found.get_ref<const std::string&>();
  throw InputError(fmt::format("{} must be a string, but is {}{}", excerpt(spelling(name)),
                               found.is_null() ? "missing or " : "of type ", found.type_name()));
}

const std::string& DataRecord::answer(std::string_view name) {
  const std::string& said = text(name);
  if (said.empty())
    warnings.push_back(
        fmt::format("{} is empty, which teaches the model to say nothing", excerpt(spelling(name))));
  return said;
}

std::string_view DataRecord::optional_text(std::string_view name) const {
  return is_present(name) ? text(name) : std::string_view();
}

std::string DataRecord::spelling(std::string_view name) const {
  const Field* field = find(name);
  return field != nullptr ? *field->key : std::string(name);
}

std::vector<std::string> DataRecord::keys() const {
  std::vector<std::string> all;
  for (const auto& member : json_->get_ref<const Json::object_t&>()) all.push_back(member.first);
  return all;
}

}  // namespace trainer
