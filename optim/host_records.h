// The sub-groups' records on the host: all in memory, or in a file from which a few buffers are filled.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "optim/state_store.h"
#include "optim/swap_file.h"

namespace trainer {

class HostRecords {
 public:
  HostRecords(Arenas& arenas, const UpdatePlan& plan, std::optional<std::string> folder);

  void start();
  // Calls `visit(sub-group, record)` in order, while the next record is read and the last one written.
  void walk(IndexRange sub_groups, bool changes,
            const std::function<void(int64_t, const Record&)>& visit) const;
  void read(const StateAddress& address, const Tensor& host) const;
  void write(const StateAddress& address, const Tensor& host) const;

 private:
  Tensor bytes_of(int64_t sub_group) const;
  Record record_of(int64_t sub_group) const;
  int64_t place_in_file(const StateAddress& address) const;

  const UpdatePlan& plan_;
  std::optional<std::string> folder_;
  std::vector<int64_t> offsets_;  // The offset of each record, followed by the end of the last.
  int64_t largest_ = 0;
  Tensor memory_;
  std::optional<SwapFile> file_;
};

}  // namespace trainer
