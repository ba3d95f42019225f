// The folders that `save_to_disk` of the datasets library writes. A dataset's state.json lists its Arrow
// files, and a dataset_dict.json lists the splits, each of which is a dataset in a folder of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainer {

enum class SavedSplit : uint8_t { kTrain, kValidation };

// Of each saved dataset among `paths`, keeps only the Arrow files that hold the split. Returns a note for
// each that has other splits too. A split that is missing or in doubt is an InputError.
std::vector<std::string> keep_saved_split(std::vector<std::string>& paths, SavedSplit split);

}  // namespace trainer
