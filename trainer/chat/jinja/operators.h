// Arithmetic, comparisons, attributes, items and slices, with Python's meaning inside Jinja's sandbox.
#pragma once

#include <cstdint>

#include "trainer/chat/jinja/value.h"

namespace trainer::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value apply(Operator sign, const Value& left, const Value& right, Budget& budget);

// Rounds towards zero. A number outside 64 bits is refused.
int64_t truncate(double number);

// `object.name` prefers a method to an item of that name, and `object[key]` the item. Both give an undefined
// value if there is neither.
Value get_attribute(const Value& object, const Value& name, Budget& budget);
Value get_item(const Value& object, const Value& key, Budget& budget);
// A bound that is left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step,
                Budget& budget);

}  // namespace trainer::jinja
