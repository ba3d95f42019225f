// Where master weights and moments are kept, and so where the update runs: on the device, or on the host.
#pragma once

#include <cstdint>
#include <memory>

#include "core/immovable.h"
#include "core/update/kernels.h"
#include "optim/context.h"
#include "optim/update_plan.h"

namespace trainer {

// Elements of one of a sub-group's arrays.
struct StateAddress {
  static constexpr int kMasterWeights = -1;

  size_t sub_group = 0;
  int slot = kMasterWeights;
  int64_t offset = 0;

  Tensor in(const Record& record, int64_t count) const {
    return (slot == kMasterWeights ? record.master_weights : record.state[slot]).slice(offset, count);
  }
};

class StateStore : public Immovable {
 public:
  // Leaves all state zero. The context must outlive the store.
  virtual void start(const UpdateContext& context) = 0;
  // Walks the rule group's sub-groups. `pass` holds the device's whole tiles, gradients, weights and
  // partials.
  virtual void run(const RuleGroup& rule_group, const UpdatePass& pass) = 0;

  // `read` and `write` block. `host` has the array's type.
  virtual void read(const StateAddress& address, const Tensor& host) = 0;
  virtual void write(const StateAddress& address, const Tensor& host) = 0;
};

// The plan must outlive the store.
std::unique_ptr<StateStore> make_resident_store(Arenas& arenas, const UpdatePlan& plan);
// `like` shows the types and sizes of what passes will bring. With a `folder` the state is kept in a file
// there.
std::unique_ptr<StateStore> make_offloaded_store(Arenas& arenas, const UpdatePlan& plan,
                                                 const UpdatePass& like,
                                                 const std::optional<std::string>& folder);

// The pass over one sub-group.
inline UpdatePass narrowed(UpdatePass pass, const SubGroup& group, const Record& record) {
  pass.tiles = pass.tiles.slice_rows(group.tiles.first, group.tiles.count);
  pass.partials = pass.partials.slice_rows(group.tiles.first, group.tiles.count);
  pass.master_weights = record.master_weights;
  pass.state = record.state;
  return pass;
}

}  // namespace trainer
