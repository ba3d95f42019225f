#include "trainer/data/containers/saved_dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/json/json.h"
#include "core/text.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Returns the names in one of the file's lists. With `member`, each item is an object that has its name
// there.
std::vector<std::string> names_listed(const fs::path& path, const char* list, const char* member = nullptr) {
  return read_json<UnorderedJson>(read_small_file(path), path, [&](const UnorderedJson& json) {
    std::vector<std::string> names;
    for (const UnorderedJson& item : json.at(list))
      names.push_back(member != nullptr ? item.at(member) : item);
    return names;
  });
}

// A test split stands in only where no split is meant for validation.
std::string choose_split(const fs::path& folder, const std::vector<std::string>& splits, SavedSplit split) {
  const auto named = [&](const std::set<std::string>& names) {
    std::vector<std::string> found;
    std::ranges::copy_if(splits, std::back_inserter(found),
                         [&](const std::string& name) { return names.contains(lowercase(name)); });
    return found;
  };
  std::vector<std::string> found =
      split == SavedSplit::kTrain ? named({"train"}) : named({"validation", "valid", "val", "dev", "eval"});
  if (found.empty() && split == SavedSplit::kValidation) found = named({"test"});
  if (found.size() == 1) return found[0];
  throw InputError(fmt::format("{}: it is not clear which of its splits ({}) is for {}; name one, as in {}",
                               folder.string(), fmt::join(splits, ", "),
                               split == SavedSplit::kTrain ? "training" : "validation",
                               (folder / (splits.empty() ? "train" : splits.back())).string()));
}

void drop_below(const fs::path& folder, std::vector<std::string>& paths) {
  const std::string prefix = (folder / "").string();
  std::erase_if(paths, [&](const std::string& path) { return path.starts_with(prefix); });
}

// The folder may also hold the cache-*.arrow files of `map`, which are not part of the dataset.
void add_shards(const fs::path& folder, std::vector<std::string>& paths) {
  for (const std::string& name : names_listed(folder / "state.json", "_data_files", "filename")) {
    if (name.find('/') != std::string::npos || !fs::is_regular_file(folder / name)) {
      throw InputError(
          fmt::format("{}: it lists {}, which is not a file in its folder; copy the dataset again",
                      (folder / "state.json").string(), quote(name)));
    }
    paths.push_back(folder / name);
  }
}

std::vector<fs::path> folders_with(std::string_view name, const std::vector<std::string>& paths) {
  std::vector<fs::path> folders;
  for (const std::string& path : paths) {
    if (path.ends_with(name) && fs::path(path).filename() == name && fs::path(path).has_parent_path())
      folders.push_back(fs::path(path).parent_path());
  }
  return folders;
}

}  // namespace

std::vector<std::string> keep_saved_split(std::vector<std::string>& paths, SavedSplit split) {
  std::vector<std::string> notes;
  for (const fs::path& folder : folders_with("dataset_dict.json", paths)) {
    std::vector<std::string> splits = names_listed(folder / "dataset_dict.json", "splits");
    const std::string chosen = choose_split(folder, splits, split);
    drop_below(folder, paths);
    add_shards(folder / chosen, paths);
    std::erase(splits, chosen);
    if (!splits.empty())
      notes.push_back(fmt::format("took the split {}, and left out {}", (folder / chosen).string(),
                                  fmt::join(splits, ", ")));
  }
  for (const fs::path& folder : folders_with("state.json", paths)) {
    if (!fs::exists(folder / "dataset_info.json")) continue;
    drop_below(folder, paths);
    add_shards(folder, paths);
  }
  return notes;
}

}  // namespace trainer
