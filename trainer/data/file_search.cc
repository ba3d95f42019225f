#include "trainer/data/file_search.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <memory>
#include <new>
#include <set>
#include <span>
#include <utility>

#include "core/error.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAnyFolders = "**";

bool has_wildcard(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

// Matches the names below a folder against the parts of a pattern, in one pass however many `**` it has.
class Walk {
 public:
  Walk(std::vector<std::string> parts, const std::vector<fs::path>& avoided, Matches& matches)
      : parts_(std::move(parts)), matches_(matches) {
    for (const fs::path& folder : avoided) {
      std::error_code absent;
      avoided_.insert(fs::canonical(folder, absent));
    }
    matches_.of_any_name = parts_.back() == "*";
  }

  void start_at(const fs::path& folder) { enter(folder, with_skips({0})); }

 private:
  // Holds the indices of the parts that the next name may match. One past the last means a complete match.
  using Places = std::set<size_t>;

  // A `**` may also stand for no folder at all.
  Places with_skips(Places places) const {
    for (const size_t place : places) {
      if (place < parts_.size() && parts_[place] == kAnyFolders) places.insert(place + 1);
    }
    return places;
  }

  Places after(const Places& places, const std::string& name) const {
    Places next;
    for (const size_t place : places) {
      if (place < parts_.size() && ::fnmatch(parts_[place].c_str(), name.c_str(), FNM_PERIOD) == 0)
        next.insert(parts_[place] == kAnyFolders ? place : place + 1);
    }
    return with_skips(std::move(next));
  }

  void enter(const fs::path& folder, const Places& places) {
    std::error_code error;
    const fs::path real = fs::canonical(folder.empty() ? "." : folder, error);
    // A link may lead back up, or to a folder that has been searched.
    if (!error && !entered_.emplace(real, places).second) return;
    std::vector<fs::directory_entry> entries;
    if (!error) {
      for (fs::directory_iterator entry(real, error), end; !error && entry != end; entry.increment(error))
        entries.push_back(*entry);
    }
    if (error) {
      throw InputError(fmt::format("{}: cannot list this folder: {}; make it readable, or name the others",
                                   folder.string(), error.message()));
    }
    std::ranges::sort(entries);  // Which of two links to one folder counts must be the same on every host.
    for (const fs::directory_entry& entry : entries) visit(entry, folder / entry.path().filename(), places);
  }

  void visit(const fs::directory_entry& entry, const fs::path& path, const Places& places) {
    Places next = after(places, path.filename().string());
    const bool is_match = next.erase(parts_.size()) > 0;
    std::error_code broken_link;  // A broken link is taken for a file, and refused when it is opened.
    if (!entry.is_directory(broken_link)) {
      if (!is_match) return;
      if (broken_link || entry.is_regular_file()) {
        matches_.paths.push_back(path.string());
      } else {
        matches_.left_out.push_back({path.string(), "no regular file"});
      }
    } else if (!next.empty() && !avoided_.contains(fs::canonical(path))) {
      // A run's folder is left out, or the next run that starts in the same place would read its records as
      // data.
      if (fs::exists(path / "metrics.jsonl", broken_link) && fs::exists(path / "config.yaml", broken_link)) {
        matches_.left_out.push_back({path.string(), "a run's folder"});
      } else {
        enter(path, next);
      }
    }
  }

  std::vector<std::string> parts_;
  Matches& matches_;
  std::set<fs::path> avoided_;
  std::set<std::pair<fs::path, Places>> entered_;
};

Matches search_folders(const std::vector<std::string>& folders, const std::vector<fs::path>& avoided) {
  Matches matches;
  Walk walk({kAnyFolders, "*"}, avoided, matches);
  for (const std::string& folder : folders) walk.start_at(folder);
  return matches;
}

Matches search_recursively(const fs::path& pattern, const std::vector<fs::path>& avoided) {
  fs::path root;
  std::vector<std::string> parts;
  for (const fs::path& component : pattern) {
    const std::string part = component.string();
    if (parts.empty() && !has_wildcard(part)) {
      root /= component;
    } else if (part.starts_with(kAnyFolders)) {
      parts.emplace_back(kAnyFolders);
      if (part != kAnyFolders) parts.push_back(part.substr(1));  // `**.txt` means `**/*.txt`.
    } else if (!part.empty() && part != ".") {
      parts.push_back(part);
    }
  }
  if (parts.back() == kAnyFolders) parts.emplace_back("*");
  Matches matches;
  if (root.empty() || fs::is_directory(root)) Walk(std::move(parts), avoided, matches).start_at(root);
  return matches;
}

Matches search_glob(const std::string& pattern, const std::vector<fs::path>& avoided) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (::glob(pattern.c_str(), 0, nullptr, &found) == GLOB_NOSPACE) throw std::bad_alloc();
  Matches matches;
  std::vector<std::string> folders;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    std::vector<std::string>& list = fs::is_directory(path) ? folders : matches.paths;
    list.emplace_back(path);
  }
  if (matches.paths.empty()) return search_folders(folders, avoided);
  for (std::string& folder : folders)
    matches.left_out.push_back({std::move(folder), "a folder, which only ** enters"});
  return matches;
}

}  // namespace

Matches search_files(const std::string& pattern, const std::vector<fs::path>& avoided) {
  if (!fs::is_regular_file(pattern) && fs::exists(pattern + ".idx")) return {{pattern + ".bin"}};
  if (fs::is_directory(pattern)) return search_folders({pattern}, avoided);
  if (fs::exists(pattern) || !has_wildcard(pattern)) return {{pattern}};
  const bool recursive = pattern.starts_with(kAnyFolders) || pattern.find("/**") != std::string::npos;
  return recursive ? search_recursively(pattern, avoided) : search_glob(pattern, avoided);
}

}  // namespace trainer
