// One rank, ready to compute: its device, its communicators, its engine and its loader.
#pragma once

#include <memory>
#include <optional>

#include "comm/job.h"
#include "trainer/data/batch_loader.h"
#include "trainer/run/layout.h"

namespace trainer {

// It is opened in place, so that an error on the way unwinds nothing that other ranks may be waiting on.
struct Worker {
  // Every rank calls it. With no `precision`, the device chooses.
  void open(Job& job, const Experiment& experiment, std::optional<DType> precision);

  std::unique_ptr<Device> device;
  Layout layout;
  std::unique_ptr<Communicator> communicator;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<BatchLoader> loader;
};

}  // namespace trainer
