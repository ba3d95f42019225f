#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/cuda/cases.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Equals;

TEST_CASE("every kernel agrees with the reference on the small shapes") {
  CHECK_THAT(failures({.quick = true}), Equals(""));
}

TEST_CASE("kernels fit the shared memory of the oldest GPU") {
  const std::string filter = GENERATE("attention fp16", "cross_entropy fp16", "norm_backward fp16");
  CHECK_THAT(failures({.filter = filter, .quick = true}, {.seed = 2, .capability = 75}), Equals(""));
}

TEST_CASE("kernels fit the 99 KiB of shared memory of a desktop GPU") {
  const std::string filter = GENERATE("attention bf16 B=1", "cross_entropy bf16", "norm_backward bf16");
  CHECK_THAT(failures({.filter = filter, .quick = true}, {.seed = 4, .capability = 86}), Equals(""));
}

// This covers the kernels whose grids and workspaces depend on the number of multiprocessors.
TEST_CASE("kernels agree with the reference on an H100's 132 multiprocessors") {
  const std::string filter = GENERATE("_backward bf16", "sum");
  CHECK_THAT(failures({.filter = filter, .quick = true}, {.seed = 5, .multiprocessors = 132}), Equals(""));
}

TEST_CASE("every kernel agrees with the reference on other GPUs", "[.long]") {
  CHECK_THAT(failures({.quick = true}, {.seed = 6, .multiprocessors = 132}), Equals(""));
  CHECK_THAT(failures({.quick = true}, {.seed = 7, .capability = 89, .multiprocessors = 142}), Equals(""));
}

// This covers the kernels that split their work differently once it is large.
TEST_CASE("hand-written kernels agree with the reference on the large shapes", "[.long]") {
  const std::string filter =
      GENERATE("embedding_backward bf16", "norm_forward bf16", "norm_backward bf16", "gelu_backward bf16",
               "swiglu_backward bf16", "rotary_backward bf16", "cross_entropy bf16", "sum", "update adam",
               "attention fp32 B=3 T=333", "attention bf16 B=5 T=130", "ctc fp32 B=3 T=1500");
  CHECK_THAT(failures({.filter = filter}, {.seed = 3}), Equals(""));
}

TEST_CASE("a kernel fails without any one of its barriers") {
  const std::string filter = GENERATE("norm_forward fp32 B=1 T=3 C=1600", "norm_backward fp32 B=3 T=47 C=8",
                                      "embedding_backward fp32 B=1 T=5 C=768", "attention fp32 B=1 T=131",
                                      "attention bf16 B=1 T=131 H=1/1 D=8 dropout", "ctc fp32 B=3 T=42");
  int64_t barrier = 1;
  for (;; ++barrier) {
    const std::string failed = failures({.filter = filter, .quick = true}, {.ignored_barrier = barrier});
    if (cuda_sim::ignored_barrier_site().empty()) {
      CHECK_THAT(failed, Equals(""));
      break;
    }
    CAPTURE(filter, cuda_sim::ignored_barrier_site());
    CHECK_FALSE(failed.empty());
    // The numbers are wrong, except that the embedding's unwritten indices lead out of bounds first.
    if (!filter.starts_with("embedding")) CHECK_THAT(failed, !ContainsSubstring("CUDA failed"));
  }
  CHECK(barrier > 1);
}

}  // namespace
}  // namespace trainer
