#include "comm/job/device_binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <thread>

#include "core/io/host.h"
#include "core/text.h"

namespace trainer {
namespace {

constexpr double kRoundingSlack = 1e-6;  // Three thirds of a processor are one.

std::string encode(const ProcessorClaim& claim) {
  const ProcessorQuota quota = claim.quota.value_or(ProcessorQuota());
  return fmt::format("{}\n{}\n{}\n{}\n{}", claim.host, claim.host_processors, fmt::join(claim.allowed, ","),
                     quota.processors, quota.group);
}

ProcessorClaim decode(const std::string& text) {
  const std::vector<std::string> fields = split_fields(text, '\n');
  ProcessorClaim claim{fields.at(0), std::stoi(fields.at(1))};
  for (const std::string& processor : split_fields(fields.at(2), ','))
    claim.allowed.push_back(std::stoi(processor));
  if (const double quota = std::stod(fields.at(3)); quota > 0) claim.quota = {quota, fields.at(4)};
  return claim;
}

// Counts how many of a host's ranks share each processor and each quota.
struct HostUse {
  int ranks = 0;
  std::map<int, int> processors;
  std::map<std::string, int> quotas;
};

double share_of(const ProcessorClaim& claim, const HostUse& use) {
  double share = 0;
  for (const int processor : claim.allowed) share += 1.0 / use.processors.at(processor);
  if (claim.quota) share = std::min(share, claim.quota->processors / use.quotas.at(claim.quota->group));
  return share;
}

}  // namespace

ThreadShare divide_processors(const std::vector<ProcessorClaim>& claims) {
  std::map<std::string, HostUse> hosts;
  for (const ProcessorClaim& claim : claims) {
    HostUse& use = hosts[claim.host];
    ++use.ranks;
    for (const int processor : claim.allowed) ++use.processors[processor];
    if (claim.quota) ++use.quotas[claim.quota->group];
  }
  const auto share = [&](const ProcessorClaim& claim) { return share_of(claim, hosts.at(claim.host)); };
  const auto poorest = std::ranges::min_element(claims, {}, share);
  ensure(poorest != claims.end(), "a job needs a rank");
  const auto whole = static_cast<int>(share(*poorest) + kRoundingSlack);
  const std::string who = fmt::format("rank {} on {}", poorest - claims.begin(), poorest->host);

  ThreadShare result{.threads = std::max(whole, 1)};
  if (poorest->allowed.size() <= 2 && std::ssize(poorest->allowed) * 2 * hosts.at(poorest->host).ranks <=
                                          poorest->host_processors) {  // One core may be two processors.
    result.warning = fmt::format(
        "{} is bound to {} of the host's {} processors; allow it more (mpirun --bind-to none, srun "
        "--cpus-per-task)",
        who, poorest->allowed.size(), poorest->host_processors);
  } else if (whole == 0) {
    result.warning = fmt::format("{} gets only {:.2g} of a processor; start fewer ranks, or allow them more",
                                 who, share(*poorest));
  }
  return result;
}

ThreadShare share_threads(Job& job) {
  const ProcessorClaim own{host_name(), static_cast<int>(std::thread::hardware_concurrency()),
                           allowed_processors(), processor_quota()};
  std::vector<ProcessorClaim> claims;
  for (const std::string& text : job.all_gather(encode(own))) claims.push_back(decode(text));
  return divide_processors(claims);
}

int choose_gpu(const Launch& launch, int visible_count, const std::vector<int>& chosen) {
  for (const int index : chosen) {
    if (index >= 0 && index < visible_count) continue;
    throw InputError(
        fmt::format("trainer.devices names GPU {}, but {} visible; indices start at 0 and count within "
                    "CUDA_VISIBLE_DEVICES",
                    index, visible_count == 1 ? "1 is" : fmt::format("{} are", visible_count)));
  }
  if (!chosen.empty()) {
    if (std::ssize(chosen) >= launch.local_size) return chosen[launch.local_rank];
    throw InputError(
        fmt::format("trainer.devices lists GPUs [{}] for {} ranks on this host; list one per rank",
                    fmt::join(chosen, ", "), launch.local_size));
  }
  // A scheduler may show each task its own GPU. If this one is shared after all, its UUID will tell.
  if (visible_count == 1) return 0;
  if (visible_count >= launch.local_size) return launch.local_rank;
  throw InputError(fmt::format("{} ranks run on this host, but {} GPUs are visible; start one rank per GPU",
                               launch.local_size, visible_count));
}

bool ranks_may_share_gpus() { return process_environment("TRAINER_SHARE_GPUS") == "1"; }

void check_distinct_gpus(Job& job, const std::string& uuid) {
  const std::vector<std::string> places = job.all_gather(fmt::format("{} on {}", uuid, host_name()));
  std::map<std::string, int> holders;
  for (int rank = 0; rank < job.size(); ++rank) {
    const auto [holder, is_first] = holders.emplace(places[rank].substr(0, places[rank].rfind(" on ")), rank);
    if (is_first) continue;
    throw InputError(fmt::format(
        "ranks {} and {} both hold GPU {}; start one rank per GPU, and check CUDA_VISIBLE_DEVICES and "
        "trainer.devices",
        holder->second, rank, places[rank]));
  }
}

}  // namespace trainer
