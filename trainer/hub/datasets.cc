#include "trainer/hub/datasets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/text.h"

namespace trainer::hub {
namespace {

using Parts = std::vector<std::string>;

constexpr const char* kAnyFolders = "**";
constexpr const char* kWildcards = "*?[";

// `**.txt` means `**/*.txt`, and a final `**` means `**/*`.
Parts parts_of(const std::string& pattern) {
  Parts parts;
  for (const std::string& part : split_fields(pattern, '/')) {
    const bool recurses = part.starts_with(kAnyFolders);
    if (recurses) parts.emplace_back(kAnyFolders);
    if (part != kAnyFolders) parts.push_back(recurses ? part.substr(1) : part);
  }
  if (parts.back() == kAnyFolders) parts.emplace_back("*");
  return parts;
}

// No wildcard matches a hidden name. The time grows with the product of the lengths, however many `**` there
// are.
bool matches(const Parts& parts, const std::string& path) {
  // Element i tells whether the names so far can match the first i parts.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const std::string& name : split_fields(path, '/')) {
    std::vector<bool> next(parts.size() + 1);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!reached[i]) continue;
      const bool recurses = parts[i] == kAnyFolders;
      if (recurses) reached[i + 1] = true;
      if (::fnmatch(parts[i].c_str(), name.c_str(), FNM_PERIOD) == 0) next[recurses ? i : i + 1] = true;
    }
    reached = std::move(next);
  }
  return reached.back();
}

std::set<std::string> matches_among(const std::vector<std::string>& paths, const std::string& pattern) {
  const Parts parts = parts_of(pattern);
  std::set<std::string> found;
  for (const std::string& path : paths) {
    if (matches(parts, path)) found.insert(path);
  }
  return found;
}

std::string escape_wildcards(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_wildcard = std::string_view(kWildcards).find(c) != std::string_view::npos;
    escaped += is_wildcard ? fmt::format("[{}]", c) : std::string(1, c);
  }
  return escaped;
}

// Shows one file of each series, such as data/train-00000.parquet, so that the splits of a large dataset
// show.
std::string describe_files(const std::vector<std::string>& paths) {
  constexpr size_t kShown = 8;
  std::set<std::string> series;
  std::vector<std::string> shown;
  for (const std::string& path : paths) {
    if (path.starts_with('.') || path == "README.md" || shown.size() == kShown) continue;
    if (series.insert(path.substr(0, path.find_first_of("0123456789", path.rfind('/') + 1))).second)
      shown.push_back(path);
  }
  return shown.empty() ? "it has no data files"
                       : fmt::format("it has files such as {}", fmt::join(shown, ", "));
}

}  // namespace

std::vector<std::string> matching_files(const std::vector<std::string>& paths, const std::string& pattern) {
  const auto exists = [&](const std::string& path) { return std::ranges::binary_search(paths, path); };
  std::set<std::string> found;
  if (exists(pattern)) {
    found = {pattern};
  } else if (exists(pattern + ".idx")) {
    found = {pattern + ".idx"};
  } else {
    found = matches_among(paths, escape_wildcards(pattern) + "/**");
    if (found.empty()) found = matches_among(paths, pattern);
    // A glob that matches only folders stands for all below them, unless it has a `**` of its own.
    const bool recurses = std::ranges::count(parts_of(pattern), kAnyFolders) > 0;
    if (found.empty() && !recurses) found = matches_among(paths, pattern + "/**");
  }
  for (const std::string& path : std::vector(found.begin(), found.end())) {
    if (!path.ends_with(".bin") && !path.ends_with(".idx")) continue;
    const std::string other = path.substr(0, path.size() - 3) + (path.ends_with(".bin") ? "idx" : "bin");
    if (exists(other)) found.insert(other);
  }
  return {found.begin(), found.end()};
}

Fetched fetch_dataset(const DatasetFiles& dataset, const FetchOptions& options) {
  return fetch(dataset.repository, options, [&](Snapshot& snapshot) {
    const std::vector<std::string> paths = snapshot.files();
    // The whole of a dataset would mix its splits, and take its README for data.
    if (dataset.pattern.empty())
      snapshot.refuse("add a file, a folder or a glob after its name; " + describe_files(paths));
    const std::vector<std::string> wanted = matching_files(paths, dataset.pattern);
    if (wanted.empty())
      snapshot.refuse(fmt::format("no file matches {}; {}", dataset.pattern, describe_files(paths)));
    snapshot.require(wanted);
  });
}

std::string local_pattern(const std::filesystem::path& folder, const std::string& pattern) {
  const bool is_glob =
      pattern.find_first_of(kWildcards) != std::string::npos && !std::filesystem::exists(folder / pattern);
  return (is_glob ? escape_wildcards(folder.string()) : folder.string()) + "/" + pattern;
}

}  // namespace trainer::hub
