// Forms process groups: the ranks of a job that share a communicator.
#pragma once

#include <vector>

#include "comm/job/job.h"

namespace trainer {

struct Group {
  std::vector<int> members;  // These are the members' ranks in the job, in rising order.
  int rank = 0;              // This is the index of this process among the members.
  int number = 0;            // Heartbeats count the group's collectives under this number.

  int size() const { return static_cast<int>(members.size()); }
};

// Every rank calls it, and gets the group of those that gave the same color.
Group form_group(Job& job, int color);

}  // namespace trainer
