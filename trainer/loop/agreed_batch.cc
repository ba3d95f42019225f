#include "trainer/loop/agreed_batch.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

namespace trainer {

AgreedBatch load_agreed(Job& job, BatchLoader& loader, const BatchRequest& request) {
  AgreedBatch agreed;
  std::string problem;
  try {
    agreed.batch = loader.load(request);
  } catch (const InputError& error) {
    problem = error.what();
  }
  // The step's own votes would come too late, since they are summed together with its update.
  if (job.size() > 1) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::string> problems = job.gather(problem);
    problem = job.broadcast(problems.empty() ? "" : std::ranges::max(problems));
    agreed.waited_ms =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  if (!problem.empty()) throw UnreadableBatch(problem);
  return agreed;
}

}  // namespace trainer
