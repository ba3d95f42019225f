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
  std::vector<std::string> paths;  // In no order.
  std::vector<LeftOut> left_out;
  bool of_any_name = false;  // They are all that lies below some folders, so not each need be data.
};

// `**` stands for any number of folders, and a folder for all the files below it. As in a shell, no wildcard
// matches a hidden name. A search below a folder does not enter `avoided`. A plain path need not exist.
Matches search_files(const std::string& pattern, const std::vector<std::filesystem::path>& avoided = {});

}  // namespace trainer
