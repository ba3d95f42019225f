// Tells a record's shape from the names of its fields, and never guesses between two.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trainer/data/records/shape.h"

namespace trainer {

class Recognizer {
 public:
  // `fields` are those of a source, and allow only the shapes that have them all. `text_key` renames "text"
  // and allows every shape. Fields that no one shape has are an InputError that names no place.
  explicit Recognizer(Fields fields, const std::string& text_key = "text");

  // Returns every field that is looked for.
  const Fields& names() const { return names_; }
  // The result refers to this object.
  Columns columns() const;

  // A record of no shape is an InputError, and one that could be read in two ways is a SettingsError. Neither
  // names a place.
  const RecordShape& shape_of(DataRecord& record) const;

 private:
  std::string spelling(std::string_view name) const;
  bool is_mapped(std::string_view name) const;
  std::string why_no_shape(std::span<const std::string> keys) const;
  const RecordShape& choose(std::vector<const RecordShape*> fitting, DataRecord& record) const;
  void check_beside(const RecordShape& shape, const DataRecord& record) const;
  void warn_of_unread(const RecordShape& shape, DataRecord& record) const;

  Fields mapped_;
  bool has_text_key_;  // The user has named the field that holds the text.
  Fields names_;
  std::vector<const RecordShape*> allowed_;
};

}  // namespace trainer
