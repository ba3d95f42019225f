// CPU streams: work runs on the calling thread, or in order on a thread of its own.
#pragma once

#include <functional>

#include "core/device.h"

namespace trainer::cpu {

// Runs `work` in the order of a CPU device's stream. If it throws, later work is dropped, later events
// complete, and the next wait on the stream or on one of those events throws the same error.
void enqueue(Stream& stream, std::function<void()> work);

}  // namespace trainer::cpu
