// The `run` keys.
#pragma once

#include <cstdint>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

struct RunSection {
  std::string dir;
  int64_t seed = 1234;
};

void declare(KeyTable& t, RunSection& c);

}  // namespace trainer
