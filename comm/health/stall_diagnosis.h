// Works out, from the ranks' last heartbeats, which of them brought a job to a standstill.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include "comm/health/heartbeat.h"

namespace trainer {

struct RankState {
  int rank = 0;
  std::string host;
  Heartbeat heartbeat;
  std::chrono::duration<double> idle{};  // This is the time since the rank last made progress.
};

// Returns a text such as "rank 3 on HOST: CAUSE (phase: saving, collective 17)".
std::string blame(const RankState& state, const std::string& cause);

std::string explain_stall(std::span<const RankState> ranks, std::chrono::duration<double> timeout);

}  // namespace trainer
