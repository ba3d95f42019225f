// CPU streams: work runs on the calling thread, or in order on a thread of its own.
#pragma once

#include <functional>
#include <memory>

#include "core/device.h"

namespace trainer::cpu {

// A compute stream spreads large copies over `threads` threads. Destroying a stream first finishes its work.
std::unique_ptr<Stream> create_stream(StreamRole role, int threads);
std::unique_ptr<Event> create_event();

// Runs `work` in the order of a CPU device's stream. If it throws, later work is dropped, later events
// complete, and the next wait on the stream or on one of those events throws the same error.
// On a compute stream the work is done, or its error thrown, before this returns.
void enqueue(Stream& stream, std::function<void()> work);

}  // namespace trainer::cpu
