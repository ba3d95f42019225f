// Owns UCC's handles for one group, and runs requests on them. Each group has a context of its own, so that
// no group's progress depends on another's.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <thread>

#include "comm/job/group.h"
#include "comm/ucc/library.h"
#include "core/immovable.h"

namespace trainer::ucc {

class Context : public Immovable {
 public:
  // Every rank of the job calls it.
  Context(Job& job, Group group);

  const Group& group() const { return group_; }

  // Starts all the operations and blocks until they complete. Any thread may call it. A failure ends the job.
  void run(std::span<ucc_coll_args_t> operations, const char* action);

  // Makes running and later operations throw.
  void stop();
  // UCC can free its handles only on all ranks of the job together. A failed job leaves them to the system.
  void close();

 private:
  void open_library();
  void open_context();
  void open_team();
  void tend(const std::stop_token& stop);
  template <typename Test>
  ucc_status_t drive(const Test& test);
  void check(ucc_status_t status, const char* action) const;

  Job& job_;
  Group group_;
  Library ucc_;
  ucc_lib_h library_ = nullptr;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;  // Null in a group of one.
  std::mutex in_use_;
  std::atomic<bool> stopped_ = false;
  bool broken_ = false;
  std::jthread tender_;  // The progress thread is declared last, so that it ends first.
};

}  // namespace trainer::ucc
