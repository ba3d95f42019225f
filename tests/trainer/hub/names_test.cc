#include "trainer/hub/names.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "trainer/data/file_search.h"
#include "trainer/hub/datasets.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

std::string random_text(std::mt19937& random, const std::vector<std::string>& pieces, unsigned most) {
  std::string text;
  for (unsigned count = 1 + random() % most; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

bool stays_below(const std::string& path) {
  return (fs::path("/cache") / path).lexically_normal().string() == "/cache/" + path;
}

TEST_CASE("a dataset's URL gives its repository, revision and pattern") {
  for (const auto& [url, name, pattern] :
       {std::array<std::string, 3>{"a/b/data/*.parquet", "datasets/a/b", "data/*.parquet"},
        {"a/b@v1.0/x@y/", "datasets/a/b@v1.0", "x@y"},
        {"a/b@refs/pr/12/x", "datasets/a/b@refs/pr/12", "x"},
        {"a/b@~parquet/x", "datasets/a/b@refs/convert/parquet", "x"},
        {"a/b@my%2Fbranch/x", "datasets/a/b@my/branch", "x"},
        {"a/b@main", "datasets/a/b", ""}}) {
    const DatasetFiles files = parse_dataset_url("hf://datasets/" + url);
    CHECK(files.repository.name() == name);
    CHECK(files.pattern == pattern);
  }
}

TEST_CASE("no name that is accepted leads out of the cache") {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const std::vector<std::string> pieces = {"a",   "b",  "/",    "/",  ".", "..", "@",
                                           "%2F", "--", "refs", "pr", "*", "\n", std::string(1, '\0')};
  int models = 0;
  int datasets = 0;
  for (int i = 0; i < 20000; ++i) {
    const std::string text = (i % 2 == 0 ? "a/b" : "") + random_text(random, pieces, 7);
    INFO(text);
    if (is_contained_path(text)) CHECK(stays_below(text));
    if (const auto model = parse_model_name(text)) {
      ++models;
      CHECK((stays_below(model->id) && stays_below(model->revision) && model->name() == text));
    }
    try {
      const DatasetFiles files = parse_dataset_url("hf://datasets/" + text);
      ++datasets;
      CHECK((stays_below(files.repository.id) && stays_below(files.repository.revision) &&
             stays_below(files.pattern)));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is the other right outcome.
    }
  }
  CHECK(std::min(models, datasets) > 500);
}

TEST_CASE("a pattern chooses the files that a search of the whole dataset on disk would find") {
  const fs::path folder = fs::path(std::getenv("TEST_TMPDIR")) / "a [cache]*";
  const std::vector<std::string> paths = {".a",    ".b/a.x", "a.x",     "a/.b", "a/a/a/b.x",
                                          "a/a/b", "a/b.x",  "a/b/a.x", "aa/b", "b/[a].x",
                                          "b/a.x", "b/b/b",  "ba"};
  REQUIRE(std::ranges::is_sorted(paths));
  for (const std::string& path : paths) {
    fs::create_directories((folder / path).parent_path());
    replace_file(folder / path, "");
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  int matched = 0;
  for (int i = 0; i < 3000; ++i) {
    const std::string pattern =
        random_text(random, {"a", "b", "/", "/", "*", "**", "?", ".x", "[a]", ".b"}, 5);
    if (!is_contained_path(pattern)) continue;
    std::vector<std::string> expected;
    for (const std::string& path : search_files(local_pattern(folder, pattern)).paths) {
      if (fs::exists(path)) expected.push_back(fs::path(path).lexically_relative(folder).string());
    }
    std::ranges::sort(expected);
    INFO(pattern);
    CHECK(matching_files(paths, pattern) == expected);
    matched += expected.empty() ? 0 : 1;
  }
  CHECK(matched > 300);
}

TEST_CASE("both files of a Megatron pair are chosen") {
  const std::vector<std::string> pair = {"web.bin", "web.idx"};
  for (const char* pattern : {"web", "web.bin", "*.idx"})
    CHECK(matching_files({"other.txt", "web.bin", "web.idx"}, pattern) == pair);
}

}  // namespace
}  // namespace trainer::hub
