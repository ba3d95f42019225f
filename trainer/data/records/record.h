// One row of a file, whose fields are looked up by our names for them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/containers/container.h"

namespace trainer {

// The record is sound, but the run is not set up for it; so it is never skipped.
class SettingsError : public InputError {
 public:
  using InputError::InputError;
};

bool equal_in_any_case(std::string_view a, std::string_view b);

// Returns a text such as `"a", "b" and "c"`, which is cut short if there are many names.
std::string list_of_names(std::span<const std::string> names);

// Its errors are InputErrors that name no place.
class DataRecord {
 public:
  // `names` has every field that is looked for. A file's name matches in any letter case.
  DataRecord(const Rows& rows, size_t row, const Fields& names);
  ~DataRecord();

  // A field is listed if the record has its key, is present if it is not null either, and is filled if it is
  // not an empty string or list either.
  bool is_listed(std::string_view name) const { return find(name) != nullptr; }
  bool is_present(std::string_view name) const;
  bool is_filled(std::string_view name) const;
  bool is_list_of_objects(std::string_view name) const;
  // Returns whether the value is true, false, 0 or 1, or a table's spelling of those.
  bool is_yes_or_no(std::string_view name) const;

  // Returns null for a field that is missing.
  const Json& value(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  // Returns the text that the model is to learn, and warns if there is none.
  const std::string& answer(std::string_view name);
  // Returns "" for a field that is missing or null.
  std::string_view optional_text(std::string_view name) const;

  // Returns the field's name as the file spells it.
  std::string spelling(std::string_view name) const;
  std::vector<std::string> keys() const;

  // A warning follows the record's place in a message, and is the same for all records that it applies to.
  std::vector<std::string> warnings;
  // If a "function_call" in the loss has been rewritten as a tool call, this is the name of its function.
  std::string function_called;

 private:
  struct Field {
    std::string_view name;
    const std::string* key = nullptr;
    const Json* value = nullptr;
    const std::string* rival = nullptr;  // This key matches as well as `key` does.
  };

  const Field* find(std::string_view name) const;

  std::unique_ptr<Json> json_;
  std::vector<Field> fields_;
};

}  // namespace trainer
