// Work is shared out completely, on the number of threads asked for, whatever the caller's OpenMP settings.
#include "cpu/threads.h"

#include <omp.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <set>
#include <thread>

#include "core/error.h"

namespace trainer::cpu {
namespace {

std::array<int64_t, 3> share_ends(int64_t count, int64_t grain) {
  std::array<int64_t, 3> ends{};
  for_each_share(3, count, grain, [&](const Share& share) { ends.at(share.index) = share.end; });
  return ends;
}

TEST_CASE("shares are nearly equal, and fewer when the work is small") {
  CHECK(share_ends(10, 1) == std::array<int64_t, 3>{3, 6, 10});
  CHECK(share_ends(10, 4) == std::array<int64_t, 3>{5, 10, 0});
  CHECK(share_ends(10, 64) == std::array<int64_t, 3>{10, 0, 0});
}

TEST_CASE("a one-thread default does not limit the threads") {
  const ThreadCountScope launcher_default(1);
  std::array<std::thread::id, 3> workers;
  for_each_share(3, 3, 1, [&](const Share& share) { workers.at(share.index) = std::this_thread::get_id(); });
  CHECK(std::set(workers.begin(), workers.end()).size() == 3);
}

TEST_CASE("libraries get one thread within a share, and the caller's count is kept") {
  const ThreadCountScope scope(5);
  int inside = 0;
  for_each_share(3, 1, 1, [&](const Share&) { inside = omp_get_max_threads(); });
  CHECK(inside == 1);
  CHECK(omp_get_max_threads() == 5);
}

TEST_CASE("an error on another thread reaches the caller") {
  const auto fail_last = [](const Share& share) {
    if (share.index == 2) throw Error("share 2");
  };
  CHECK_THROWS_WITH(for_each_share(3, 3, 1, fail_last), "share 2");
}

}  // namespace
}  // namespace trainer::cpu
