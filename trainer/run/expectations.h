// Holds a finished run against its `expect` keys.
#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/config/config.h"

namespace trainer {

// Throws one error, of status kExpectationMissed, that lists every miss.
void check_expectations(const Config::Expect& expect, const Progress& progress);

}  // namespace trainer
