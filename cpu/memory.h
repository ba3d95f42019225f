// Host memory: large aligned buffers, and how much of it this process may use.
#pragma once

#include <cstdint>
#include <filesystem>

#include "core/device.h"

namespace trainer::cpu {

// Its views name `owner`, which is null for plain host memory. Pages are not touched.
Buffer allocate_buffer(Device* owner, int64_t bytes);

// The machine's memory, or the tightest limit of this process's control groups if that is less.
// `root` is the folder that holds proc/ and sys/.
int64_t usable_memory(const std::filesystem::path& root = "/");
// Returns how much of `usable_memory` is not in use, counting the page cache as free.
int64_t free_memory(const std::filesystem::path& root = "/");

}  // namespace trainer::cpu
