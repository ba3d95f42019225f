#include "trainer/run/worker.h"

#include "trainer/run/hardware.h"

namespace trainer {

void Worker::open(Job& job, const Experiment& experiment, std::optional<DType> precision) {
  device = open_device(job, experiment.config.trainer);
  layout = choose_layout(job, experiment, *device, precision);
  communicator = job.size() > 1 ? connect(job, *device) : std::make_unique<SoloCommunicator>();
  engine = std::make_unique<Engine>(*device, *communicator, layout.model, layout.engine);
  loader = std::make_unique<BatchLoader>(*device, layout.engine.geometry);
}

}  // namespace trainer
