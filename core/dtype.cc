#include "core/dtype.h"

#include <array>
#include <cstring>

namespace trainer {

std::string_view name_of(DType dtype) {
  static constexpr std::array<std::string_view, 7> kNames = {"fp32",  "bf16",  "fp16", "fp64",
                                                             "int32", "int64", "uint8"};
  return kNames.at(static_cast<size_t>(dtype));
}

void convert(const void* source, DType from, void* destination, DType to, int64_t count, int64_t stride) {
  dispatch_precision(from, [&]<typename From>(From) {
    dispatch_precision(to, [&]<typename To>(To) {
      for (int64_t i = 0; i < count; ++i) {
        From in;
        std::memcpy(&in, static_cast<const char*>(source) + i * stride * sizeof(From), sizeof(From));
        const To out = from_float<To>(to_float(in));
        std::memcpy(static_cast<char*>(destination) + i * sizeof(To), &out, sizeof(To));
      }
    });
  });
}

}  // namespace trainer
