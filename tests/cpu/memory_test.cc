// The CPU device's buffers, and the memory limits that it reads from control groups.
#include "cpu/memory.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <fstream>

#include "cpu/backend.h"

namespace trainer::cpu {
namespace {

// A folder that stands for the root of the file system.
class FakeRoot {
 public:
  FakeRoot() {
    std::string name = std::filesystem::temp_directory_path() / "root-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  ~FakeRoot() { std::filesystem::remove_all(path_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name) << text << '\n';
  }
  int64_t usable() const { return usable_memory(path_); }

 private:
  std::filesystem::path path_;
};

TEST_CASE("the tightest limit of a version 2 group and those above it holds") {
  const FakeRoot root;
  const int64_t machine = root.usable();
  root.write("proc/self/cgroup", "0::/job/step/task");
  root.write("sys/fs/cgroup/job/step/task/memory.max", "max");
  CHECK(root.usable() == machine);
  root.write("sys/fs/cgroup/job/step/memory.max", "3000000");
  root.write("sys/fs/cgroup/job/memory.max", "2000000");
  CHECK(root.usable() == 2'000'000);
}

TEST_CASE("a version 1 limit holds in a container that sees only its own group") {
  const FakeRoot root;
  const int64_t machine = root.usable();
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  CHECK(root.usable() == machine);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000000");
  CHECK(root.usable() == 5'000'000);
}

TEST_CASE("buffers are aligned, and only device memory names the device") {
  const auto device = open_device(1);
  const int64_t bytes = GENERATE(0, 1, 3 * kMebibyte + 1);
  const Buffer buffer = device->allocate(bytes, MemoryKind::kDevice);
  CHECK(buffer.bytes().bytes() == bytes);
  CHECK(reinterpret_cast<uintptr_t>(buffer.bytes().data) % 256 == 0);
  CHECK(buffer.bytes().device == device.get());
  CHECK(device->allocate(bytes, MemoryKind::kPinnedHost).bytes().device == nullptr);
}

TEST_CASE("a buffer beyond the address space is an error") {
  CHECK_THROWS_AS(open_device(1)->allocate(int64_t{1} << 60, MemoryKind::kDevice), Error);
}

}  // namespace
}  // namespace trainer::cpu
