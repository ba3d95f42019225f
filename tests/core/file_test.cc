#include "core/file.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "core/error.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Scratch {
  std::filesystem::path folder;

  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "file_test.XXXXXX";
    REQUIRE(::mkdtemp(pattern.data()) != nullptr);
    folder = pattern;
  }
  ~Scratch() { std::filesystem::remove_all(folder); }
};

TEST_CASE_METHOD(Scratch, "what is written is read and mapped") {
  const std::filesystem::path path = folder / "data";
  const std::string contents = std::string(100000, 'a') + '\0' + 'b';
  replace_file(path, "");
  CHECK(MappedFile(path).bytes().empty());
  replace_file(path, contents);
  OutputFile(path, OutputFile::Mode::kAppend).write("c");
  CHECK(read_file(path) == contents + "c");
  CHECK(MappedFile(path).bytes() == contents + "c");
  CHECK(std::distance(std::filesystem::directory_iterator(folder), {}) == 1);
}

TEST_CASE_METHOD(Scratch, "a replacement that fails leaves the old contents") {
  const std::filesystem::path path = folder / "data";
  replace_file(path, "old");
  std::filesystem::create_directory(folder / "data.partial");
  CHECK_THROWS_WITH(replace_file(path, "new"), ContainsSubstring("data.partial: cannot create"));
  CHECK(read_file(path) == "old");
}

TEST_CASE_METHOD(Scratch, "unreadable input is an input error that names the path and the cause") {
  CHECK_THROWS_AS(read_file(folder / "absent"), InputError);
  CHECK_THROWS_WITH(read_file(folder / "absent"), ContainsSubstring("absent: cannot read: No such file"));
  CHECK_THROWS_AS(read_file(folder), InputError);
  CHECK_THROWS_WITH(MappedFile(folder), ContainsSubstring("not a regular file"));
}

TEST_CASE("a full disk is reported") {
  CHECK_THROWS_WITH(OutputFile("/dev/full").write("x"),
                    ContainsSubstring("/dev/full: cannot write: No space left"));
}

}  // namespace
}  // namespace trainer
