#include "comm/job/group.h"

#include <string>

namespace trainer {

Group form_group(Job& job, int color) {
  const std::vector<int> colors = job.all_gather(color);
  Group group;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (rank == job.rank()) group.rank = group.size();
    if (colors[rank] == colors[job.rank()]) group.members.push_back(rank);
  }
  group.number = job.heartbeat().add_group(group.members.front());
  return group;
}

}  // namespace trainer
