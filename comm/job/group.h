// The ranks of a job that share a communicator.
#pragma once

#include <vector>

#include "comm/job/job.h"

namespace trainer {

struct Group {
  std::vector<int> members;  // Their ranks in the job, rising.
  int rank = 0;              // This process's place among them.
  int number = 0;            // In the job's heartbeat.

  int size() const { return static_cast<int>(members.size()); }
};

// Every rank calls it, and gets the group of those that gave the same color.
Group form_group(Job& job, int color);

}  // namespace trainer
