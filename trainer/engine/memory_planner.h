// Arenas that remember what their bytes were taken for. With counting arenas, it is the memory plan.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "optim/context.h"

namespace trainer {

struct MemoryUse {
  std::string purpose;
  int64_t device = 0;
  int64_t host = 0;
  int64_t disk = 0;
};

struct MemoryPlan {
  std::vector<MemoryUse> uses;
  MemoryUse total;

  MemoryUse& of(const std::string& purpose) {
    const auto use = std::ranges::find(uses, purpose, &MemoryUse::purpose);
    return use == uses.end() ? uses.emplace_back(purpose) : *use;
  }

  void add(const MemoryUse& more) {
    for (MemoryUse* use : {&of(more.purpose), &total}) {
      use->device += more.device;
      use->host += more.host;
      use->disk += more.disk;
    }
  }
};

struct MemoryPlanner : Arenas {
  // Charges everything that was taken since the last call to this purpose.
  void account(const std::string& purpose) {
    plan.add({purpose, device.used() - plan.total.device, host.used() - plan.total.host,
              disk_bytes - plan.total.disk});
  }

  Tensor take(const std::string& purpose, DType dtype, int64_t rows, int64_t cols = 1) {
    const Tensor tensor = device.take(dtype, rows, cols);
    account(purpose);
    return tensor;
  }

  MemoryPlan plan;
};

}  // namespace trainer
