// Runs the selftest's cases on the simulated GPU against the fp64 reference.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <string>

#include "cuda/backend.h"
#include "tests/cuda_sim/simulator.h"
#include "trainer/selftest/reference.h"
#include "trainer/selftest/selftest.h"

namespace trainer {

// Returns a line for each case that fails.
inline std::string failures(const selftest::Options& options, const cuda_sim::Settings& settings = {}) {
  cuda_sim::restart(settings);
  std::string lines;
  int cases = 0;
  selftest::check_kernels(*cuda::open_device(0), *selftest::open_reference_device(), options,
                          [&](const selftest::Outcome& outcome) {
                            ++cases;
                            if (!outcome.passed) lines += outcome.name + ": " + outcome.detail + "\n";
                          });
  REQUIRE(cases > 0);
  return lines;
}

}  // namespace trainer
