// Turns rows in Arrow's C data format into JSON values.
#pragma once

#include <arrow/c/abi.h>

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/data/containers/container.h"

namespace trainer {

struct ArrowType {
  // Nesting past the limit of JSON is an InputError that names no place.
  explicit ArrowType(const ArrowSchema& schema, size_t depth = 0);

  std::string name;
  std::string format;
  bool is_json = false;  // The strings are JSON text, as `datasets` stores values of mixed types.
  bool has_dictionary = false;
  std::vector<ArrowType> children;  // With a dictionary, the one child is the type of its values.
};

// Makes an object of one row of a batch. Within a column, the null
// members of a struct are left out, since Arrow gives every struct the members of all. A value that JSON has
// no type for, such as a date, becomes an empty binary value.
void read_arrow_row(const ArrowType& type, const ArrowArray& batch, int64_t row, Json& out);

}  // namespace trainer
