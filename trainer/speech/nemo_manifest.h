// Reads the lines of NeMo's speech manifests. Each is a JSON object, with audio_filepath, text, and perhaps
// duration and offset in seconds.
#pragma once

#include <filesystem>
#include <string_view>

#include "trainer/speech/sample_list.h"

namespace trainer {

// Returns whether the first line of a list shows that it is JSON, and so not one of Flashlight's lists.
bool starts_manifest(std::string_view line);

// `folder` is that of the manifest. A malformed line gives the utterance a fault.
void read_manifest_line(std::string_view line, const std::filesystem::path& folder, Utterance& utterance);

}  // namespace trainer
