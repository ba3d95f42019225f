// Tracks what a rank is doing and whether it makes progress, which its heartbeats report.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/immovable.h"

namespace trainer {

// Shows that this process is not stuck. Work that may run for minutes calls it now and then, on any thread.
void report_progress();

enum class Wait : uint8_t { kNone, kCollective, kMessage };

struct Heartbeat {
  // Counts the collectives issued on one communicator, whose process group is identified by its first member.
  struct Count {
    int first_member = 0;
    int64_t collectives = 0;
  };

  std::string encode() const;
  static std::optional<Heartbeat> decode(std::string_view text);
  // Returns a text such as "phase: saving, collective 17".
  std::string describe() const;

  std::string phase = "starting";
  Wait wait = Wait::kNone;
  int64_t advances = 0;
  // Groups are listed in the order of their creation, which is the same on every rank.
  std::vector<Count> counts;
};

// Any thread may use it.
class HeartbeatTracker : public Immovable {
 public:
  // While one exists, this rank waits for others and is not the first to be blamed for a stall.
  class Waiting : public Immovable {
   public:
    Waiting(HeartbeatTracker& heartbeat, Wait wait) : count_(heartbeat.waits_.at(static_cast<size_t>(wait))) {
      ++count_;
    }
    ~Waiting() override;

   private:
    std::atomic<int>& count_;
  };

  // Returns whether the phase has changed.
  bool set_phase(const char* phase);
  // Returns the number that count_collective() takes.
  int add_group(int first_member);
  void count_collective(int group);
  // Reports progress if the process has read, written or grown noticeably since the last call.
  void sense_activity();
  Heartbeat read();

 private:
  std::array<std::atomic<int>, 3> waits_{};
  std::mutex mutex_;  // The mutex guards every member except `waits_`.
  Heartbeat state_;
  int64_t bytes_moved_ = 0;
  int64_t peak_memory_ = 0;
};

}  // namespace trainer
