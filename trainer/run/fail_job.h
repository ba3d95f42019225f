// Ends the whole job on an error, before anything that other ranks may be waiting on is torn down.
#pragma once

#include <exception>

#include "comm/job/job.h"

namespace trainer {

// Objects declared outside `body` are never unwound: their destructors could wait on a collective for ever.
template <typename Body>
void or_fail_job(Job& job, const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    job.fail(exit_status_of(error), error.what());
  }
}

}  // namespace trainer
