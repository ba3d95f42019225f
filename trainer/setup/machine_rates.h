// How fast a rank computes and communicates: the one table of GPUs, and the rates that estimates start from.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/cost/cost.h"
#include "core/device.h"

namespace trainer {

// Rates are the maker's peaks. Those of links are in GB/s, for one GPU and one direction.
struct Gpu {
  std::string_view words;  // These words occur in the GPU's name as the driver gives it.
  int capability = 0;      // This is 90 for compute capability 9.0.
  Rates rates;             // Matmuls are dense, in 16 bits with fp32 accumulation.
  double link = 0;         // To the other GPUs of its host.
  double pcie = 0;
  double network = 0;      // What such a GPU's host usually has. The maker does not fix it.
  double fp32_tflops = 0;  // This is 0 where it is not known.
  // Only a GPU that `--gpu` can name has these two.
  std::string_view flag;
  int64_t gigabytes = 0;
};

// Returns the GPU that a value of `--gpu` names, or throws an InputError that lists the known ones.
const Gpu& gpu_named(std::string_view flag);
// Returns null for a device that is not in the table.
const Gpu* find_gpu(const DeviceInfo& device);

// Returns the rates that the maker states for dense 16-bit matmuls with fp32 accumulation. It returns nothing
// in fp32, or for a device that is not in the table.
std::optional<Rates> peak_rates(const DeviceInfo& device, DType precision);

// The peak rates of one rank. All but `tflops` are in GB/s.
struct MachineRates {
  double tflops = 0;
  double memory = 0;
  double link = 0;     // To the other ranks of its host.
  double network = 0;  // To other hosts.
  double offload = 0;  // At which the host updates offloaded state, counted in the bytes of that state.
  double disk = 0;
  int ranks_per_host = 1;
};

// A GPU that is not in the table is taken for an A100. `threads` matters only for a CPU.
MachineRates machine_rates(const DeviceInfo& device, DType precision, int ranks_per_host, int threads);

}  // namespace trainer
