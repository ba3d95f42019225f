// Finds the files that a path, a glob or a folder stands for.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace trainer {

struct LeftOut {
  std::string path;
  const char* reason = "";
};

struct Matches {
  std::vector<std::string> paths;  // The paths are not sorted.
  std::vector<LeftOut> left_out;
  // This is set if the paths are everything below some folders, so some may not be data.
  bool of_any_name = false;
};

// `**` stands for any number of folders, and a folder for all the files below it. As in a shell, no wildcard
// matches a hidden name. A search below a folder does not enter `avoided`. A plain path need not exist.
Matches search_files(const std::string& pattern, const std::vector<std::filesystem::path>& avoided = {});

}  // namespace trainer
