// Nameless memory that other processes can map, so that a killed test leaves nothing behind.
#pragma once

#include <cstddef>
#include <string>

namespace trainer::cuda_sim {

// Returns the descriptor of zero-filled memory, which stays open as long as the process lives.
int create_shared_memory(size_t bytes);

std::string path_of(int process, int descriptor);

// Returns null if the process that created the memory is gone.
void* map_shared_memory(const std::string& path, size_t bytes);

}  // namespace trainer::cuda_sim
