// Tells the user and the other ranks that a download goes on, and notices a request to stop.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "core/immovable.h"

namespace trainer::hub {

// Writes a line to standard error, which leaves standard output to a command's result.
void tell(const std::string& line);

// Shows that this rank is not stalled. After a stop signal, it throws an Error with the status kStopped.
void keep_alive();

// Counts the bytes of a set of files, and shows the count now and then. Any thread may use it.
class ProgressMeter : public Immovable {
 public:
  ProgressMeter(std::string name, int64_t total_bytes);
  ~ProgressMeter() override;

  // Counts bytes that were on disk already, or came by another process. A negative count takes bytes back.
  void add_found(int64_t bytes);
  void add_received(int64_t bytes);
  // Sums up a download that took a while.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  const std::string name_;
  const int64_t total_bytes_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;  // The mutex guards the members that follow it.
  Clock::time_point shown_at_ = start_;
  int64_t found_ = 0;
  int64_t received_ = 0;
};

}  // namespace trainer::hub
