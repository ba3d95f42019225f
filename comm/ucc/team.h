// Owns UCC's handles for the group of all ranks, and runs blocking collectives on them.
#pragma once

#include <atomic>
#include <mutex>

#include "comm/job.h"
#include "comm/ucc/library.h"
#include "core/immovable.h"
#include "core/tensor.h"

namespace trainer::ucc {

class Team : public Immovable {
 public:
  // Every rank calls it.
  explicit Team(Job& job);

  // Any thread may call it.
  void all_reduce(const Tensor& buffer);

  // Both make running and later collectives throw. UCC can free its handles only on all ranks together,
  // which close() does; abandon() leaves them to the end of the process.
  void close();
  void abandon();

 private:
  void open_library();
  void open_context();
  void open_team();
  void all_reduce_piece(const Tensor& piece);
  template <typename Test>
  ucc_status_t drive(const Test& test);
  void check(ucc_status_t status, const char* action) const;

  Job& job_;
  Library ucc_;
  ucc_lib_h library_ = nullptr;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  std::mutex in_use_;
  std::atomic<bool> stopped_ = false;
  bool broken_ = false;
};

}  // namespace trainer::ucc
