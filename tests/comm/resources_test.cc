#include "comm/job/device_binding.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <map>
#include <numeric>

#include "core/file.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

ProcessorClaim claim(int first, int count, std::optional<ProcessorQuota> quota = {}, const char* host = "a") {
  ProcessorClaim result{host, 16, std::vector<int>(count), std::move(quota)};
  std::iota(result.allowed.begin(), result.allowed.end(), first);
  return result;
}

int threads_without_warning(const std::vector<ProcessorClaim>& claims) {
  const ThreadShare share = divide_processors(claims);
  CHECK(share.warning.empty());
  return share.threads;
}

TEST_CASE("ranks split the processors and quotas that they share") {
  CHECK(threads_without_warning({claim(0, 16)}) == 16);
  CHECK(threads_without_warning({claim(0, 16), claim(0, 16), claim(0, 16)}) == 5);
  CHECK(threads_without_warning({claim(0, 6), claim(0, 6), claim(0, 6)}) == 2);
  CHECK(threads_without_warning({claim(0, 8), claim(8, 8)}) == 8);
  CHECK(threads_without_warning({claim(0, 8), claim(0, 8), claim(8, 8), claim(8, 8)}) == 4);
  CHECK(threads_without_warning({claim(0, 16), claim(0, 12, {}, "b")}) == 12);
  CHECK(threads_without_warning({claim(0, 16, {{6.5, "/pod"}}), claim(0, 16, {{6.5, "/pod"}})}) == 3);
  CHECK(threads_without_warning({claim(0, 16, {{4, "/task0"}}), claim(0, 16, {{4, "/task1"}})}) == 4);
}

TEST_CASE("starved ranks get a thread and a warning") {
  const ThreadShare bound = divide_processors({claim(0, 1), claim(1, 1)});
  CHECK(bound.threads == 1);
  CHECK_THAT(bound.warning, ContainsSubstring("rank 0 on a is bound to 1 of the host's 16 processors") &&
                                ContainsSubstring("--bind-to none"));
  const ThreadShare crowded = divide_processors({claim(0, 16, {{1, "/"}}), claim(0, 16, {{1, "/"}})});
  CHECK(crowded.threads == 1);
  CHECK_THAT(crowded.warning, ContainsSubstring("only 0.5 of a processor"));
}

double quota_among(const std::map<std::string, std::string>& files) {
  const char* folder = std::getenv("TEST_TMPDIR");
  REQUIRE(folder != nullptr);
  const std::filesystem::path root = std::filesystem::path(folder) / "root";
  std::filesystem::remove_all(root);
  for (const auto& [path, contents] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    OutputFile(root / path).write(contents);
  }
  return processor_quota(root).value_or(ProcessorQuota()).processors;
}

TEST_CASE("the tightest quota above the process counts, in either cgroup version") {
  CHECK(quota_among({}) == 0);
  CHECK(quota_among({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}) == 0);
  CHECK(quota_among({{"proc/self/cgroup", "0::/pod/a:b\n"},
                     {"sys/fs/cgroup/pod/a:b/cpu.max", "400000 100000\n"},
                     {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"}}) == 2.5);
  const auto version_one = [](const char* quota) {
    return quota_among({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n"}});
  };
  CHECK(version_one("150000\n") == 3);
  CHECK(version_one("-1\n") == 0);
}

TEST_CASE("a rank finds its GPU whether it sees one or all") {
  const Launch launch{.rank = 6, .world_size = 8, .local_rank = 2, .local_size = 4};
  CHECK(choose_gpu(launch, 4, {}) == 2);
  CHECK(choose_gpu(launch, 8, {}) == 2);
  CHECK(choose_gpu(launch, 1, {}) == 0);
  CHECK(choose_gpu(launch, 8, {7, 5, 3, 1}) == 3);
  CHECK_THROWS_WITH(choose_gpu(launch, 3, {}), ContainsSubstring("4 ranks run on this host, but 3 GPUs"));
  CHECK_THROWS_WITH(choose_gpu(launch, 8, {0, 1, 2}), ContainsSubstring("[0, 1, 2] for 4 ranks"));
  CHECK_THROWS_WITH(choose_gpu(launch, 4, {0, 1, 2, 4}), ContainsSubstring("GPU 4, but 4 are visible"));
}

}  // namespace
}  // namespace trainer
