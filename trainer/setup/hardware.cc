#include "trainer/setup/hardware.h"

#include <fmt/format.h>

#include "comm/job/device_binding.h"
#include "comm/nccl/backend.h"
#include "comm/ucc/backend.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "trainer/metrics/console.h"
#include "trainer/setup/machine_rates.h"

namespace trainer {
namespace {

// Returns 0 if the run is to use the CPU.
int usable_gpus(const TrainerSection& settings) {
  if (settings.device == "cpu") return 0;
  const cuda::Availability gpus = cuda::probe();
  if (gpus.device_count == 0 && settings.device == "cuda") {
    throw Error(fmt::format("the device is cuda, but {}", gpus.problem));
  }
  if (gpus.device_count == 0 && gpus.unusable_gpu) {
    throw Error(fmt::format("this machine has an NVIDIA GPU, but {}; to use the CPU, set trainer.device=cpu",
                            gpus.problem));
  }
  return gpus.device_count;
}

}  // namespace

std::optional<int> cuda_version() { return cuda::runtime_version(); }

int processes_to_start(const TrainerSection& settings) {
  const int gpus = usable_gpus(settings);
  if (!settings.devices) return std::max(gpus, 1);
  if (gpus > 0 && settings.devices->count > gpus && !ranks_may_share_gpus()) {
    throw InputError(
        fmt::format("trainer.devices asks for {} GPUs, but {} can be seen; lower it, or set it to auto",
                    settings.devices->count, gpus));
  }
  return settings.devices->count;
}

std::unique_ptr<Device> open_device(Job& job, const TrainerSection& settings) {
  const int gpus = usable_gpus(settings);
  const std::string kind = gpus > 0 ? "cuda" : "cpu";
  if (const std::string leaders = job.broadcast(kind); leaders != kind) {
    throw Error(fmt::format("this rank would use {}, but rank 0 uses {}; set trainer.device", kind, leaders));
  }
  if (gpus == 0) {
    return settings.threads ? cpu::open_device(static_cast<int>(*settings.threads)) : open_host_device(job);
  }

  if (ranks_may_share_gpus()) return cuda::open_device(job.launch().local_rank % gpus);
  auto device =
      cuda::open_device(choose_gpu(job.launch(), gpus, settings.devices.value_or(Devices{}).indices));
  check_distinct_gpus(job, device->info().uuid);
  if (job.is_leader() && job.launch().launcher != "none" && !settings.devices &&
      job.launch().local_size < gpus) {
    warn(fmt::format("{} started {} rank{} on this host, which leaves {} of its {} GPUs idle",
                     job.launch().launcher, job.launch().local_size, job.launch().local_size == 1 ? "" : "s",
                     gpus - job.launch().local_size, gpus));
  }
  return device;
}

void check_precision(const Config& config, const DeviceInfo& device) {
  if (!config.trains || !config.trainer.fp8 || device.has_fp8) return;
  config.refuse(
      "trainer.precision",
      fmt::format("is fp8, which {} lacks, since it needs compute capability 8.9; use auto", device.name));
}

std::unique_ptr<Communicator> connect(Job& job, const Device& device, int color) {
  return device.info().kind == "cuda" ? nccl::connect(job, color) : ucc::connect(job, color);
}

std::unique_ptr<Device> open_host_device(Job& job) {
  const ThreadShare share = share_threads(job);
  if (job.is_leader() && !share.warning.empty()) warn(share.warning);
  return cpu::open_device(share.threads);
}

}  // namespace trainer
