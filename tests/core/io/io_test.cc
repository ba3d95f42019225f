// A lock belongs to an open file and not to a process, so one process can play both sides.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "core/error.h"
#include "core/file.h"
#include "core/io/atomic_folder.h"
#include "core/io/file_lock.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

struct Scratch {
  fs::path folder = fs::path(std::getenv("TEST_TMPDIR")) / "scratch";

  Scratch() { fs::create_directory(folder); }
  ~Scratch() { fs::remove_all(folder); }
};

TEST_CASE_METHOD(Scratch, "a locked folder is busy until its holder lets go") {
  std::optional<DirectoryLock> first = DirectoryLock::try_lock(folder);
  CHECK(first.value().state() == LockState::kHeld);
  CHECK(DirectoryLock::try_lock(folder).value().state() == LockState::kBusy);
  first.reset();
  CHECK(DirectoryLock::try_lock(folder).value().state() == LockState::kHeld);
  CHECK_FALSE(DirectoryLock::try_lock(folder / "absent"));
  CHECK(fs::is_empty(folder));
}

TEST_CASE_METHOD(Scratch, "a lock file is waited for, and deleted on release") {
  std::optional<LockFile> first;
  first.emplace(folder / "lock", [] { FAIL("nobody holds the lock"); });
  int waits = 0;
  const auto release_first = [&] {
    if (++waits == 2) first.reset();
  };
  CHECK(LockFile(folder / "lock", release_first).is_held());
  CHECK(waits == 2);
  CHECK(fs::is_empty(folder));
}

TEST_CASE_METHOD(Scratch, "a folder is made once, and whole or not at all") {
  const auto make = [&](const std::string& text) {
    const auto fill = [&](const fs::path& place) {
      replace_file(place / "data", text);
      CHECK(fs::exists(folder / ".entry.lock"));
      CHECK(place.parent_path() == folder / ".entry.partial");
      if (text == "broken") throw Error("the writer failed");
    };
    make_once(folder / "entry", fill, [] {});
  };
  CHECK_THROWS_WITH(make("broken"), "the writer failed");
  CHECK(fs::is_empty(folder));
  make("first");
  make("second");
  CHECK(read_file(folder / "entry/data") == "first");
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);
}

TEST_CASE_METHOD(Scratch, "an atomic folder changes only when published, and refuses a second writer") {
  const fs::path out = folder / "out";
  for (const std::string text : {"new folder", "existing folder"}) {
    AtomicFolder writer(out);
    replace_file(writer.file("data"), text);
    CHECK_THROWS_WITH(AtomicFolder(out), ContainsSubstring("another process is writing it"));
    CHECK((!fs::exists(out) || read_file(out / "data") == "new folder"));
    writer.publish();
    CHECK(read_file(out / "data") == text);
  }
  CHECK(std::distance(fs::recursive_directory_iterator(folder), {}) == 2);
}

}  // namespace
}  // namespace trainer
