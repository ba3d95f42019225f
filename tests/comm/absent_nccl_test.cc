#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "comm/nccl/backend.h"

TEST_CASE("a build without a toolkit says that it has no NCCL") {
  trainer::Job job{trainer::Launch()};
  CHECK_THROWS_WITH(trainer::nccl::connect(job), Catch::Matchers::StartsWith("this build has no NCCL"));
}
