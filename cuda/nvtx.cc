// Shows the profiler's spans to NVIDIA's tools. NVTX links no library: a tool injects its own.
#include <nvtx3/nvToolsExt.h>

#include "core/profile/profiler.h"

namespace trainer {

void push_vendor_range(const char* name) { nvtxRangePushA(name); }
void pop_vendor_range() { nvtxRangePop(); }

}  // namespace trainer
