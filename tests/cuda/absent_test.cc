#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "cuda/backend.h"

namespace trainer::cuda {
namespace {

TEST_CASE("a build without CUDA says so") {
  CHECK(probe().device_count == 0);
  CHECK_THAT(probe().problem, Catch::Matchers::ContainsSubstring("built without CUDA"));
  CHECK_THROWS_AS(open_device(0), InputError);
}

TEST_CASE("a GPU that the user hid is not reported") {
  for (const char* hidden : {"", "-1"}) {
    REQUIRE(setenv("CUDA_VISIBLE_DEVICES", hidden, 1) == 0);
    CHECK_FALSE(probe().unusable_gpu);
  }
}

}  // namespace
}  // namespace trainer::cuda
