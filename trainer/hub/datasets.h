// Downloads the files that hf://datasets/OWNER/NAME[@REVISION]/GLOB names.
#pragma once

#include <string>
#include <vector>

#include "trainer/hub/snapshot.h"

namespace trainer::hub {

// Returns those of the sorted `paths` that a search for `pattern` would find on disk, in their order: a file,
// all below a folder, or the matches of a glob. Both files of a Megatron pair count if one does.
std::vector<std::string> matching_files(const std::vector<std::string>& paths, const std::string& pattern);

// A pattern that matches no file is an InputError, which shows files that the dataset has.
Fetched fetch_dataset(const DatasetFiles& dataset, const FetchOptions& options);

// Returns the path or glob on disk that stands for `pattern` in the snapshot's `folder`.
std::string local_pattern(const std::filesystem::path& folder, const std::string& pattern);

}  // namespace trainer::hub
