// What stand-ins for CUDA libraries, and tests, may ask of the simulated machine.
#pragma once

#include <driver_types.h>

#include <cstdint>
#include <functional>
#include <set>
#include <string>

namespace trainer::cuda_sim {

// A whole program takes the first few from the environment variable beside each.
struct Settings {
  int device_count = 8;   // CUDA_SIM_DEVICES
  uint64_t seed = 1;      // CUDA_SIM_SEED: decides the order of streams, blocks and threads.
  int64_t free_mib = -1;  // CUDA_SIM_FREE_MIB: reported as free, as if other processes held the rest.
  // Faults, which show that a test would notice a missing wait or barrier. Both count from 1.
  std::set<int64_t> ignored_waits;  // CUDA_SIM_IGNORE_WAITS=3,7: these calls of cudaStreamWaitEvent...
  int64_t wait_period = 0;          // CUDA_SIM_WAIT_PERIOD: ...counted afresh after this many; 0 is never.
  int64_t ignored_barrier = 0;      // CUDA_SIM_IGNORE_BARRIER: the n-th __syncthreads site that is reached.
  bool refuses_graphs = false;      // CUDA_SIM_REFUSE_GRAPHS: none can be instantiated.

  // These have no variable.
  int capability = 90;            // Below 80, a block gets only 64 KiB of shared memory.
  int64_t cudnn_extra_bytes = 0;  // Added to each sample's workspace.
  bool cudnn_ignores_scale = false;
};

const Settings& settings();

// Starts again with other settings: drops queued work, forgets a fault and zeroes the counts.
void restart(const Settings& new_settings);

// Where the barrier that `ignored_barrier` names is, as "file:line"; empty until it is reached.
std::string ignored_barrier_site();

// Work runs late: when the host waits for it or asks after it, and in any order that events allow.
// If it throws, all queued work is dropped and later calls of the runtime fail with that message.
void enqueue(cudaStream_t stream, std::function<void()> work);

// Once `poll` is first in its stream it is called until it returns true, and other streams run meanwhile.
// Other processes may depend on it, so while one is queued a thread runs the streams of a silent host.
// No two pieces of work ever run at once.
void enqueue_polled(cudaStream_t stream, std::function<bool()> poll);

// Whether the range lies within one live allocation of device memory.
bool is_device_memory(const void* data, int64_t bytes);

// Throws an Error that names `what` unless it does.
void require_device_memory(const void* data, int64_t bytes, const std::string& what);

}  // namespace trainer::cuda_sim
