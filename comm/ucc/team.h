// A communicator's operations as blocking UCC requests, in pieces that need no new memory.
#pragma once

#include <memory>
#include <span>

#include "comm/collectives/communicator.h"
#include "comm/ucc/context.h"

namespace trainer::ucc {

// One thread at a time runs operations.
class Team : public Context {
 public:
  using Context::Context;

  void all_reduce(const Tensor& buffer);
  void reduce_scatter(const Tensor& buffer);
  void all_gather(const Tensor& buffer);
  void exchange(std::span<const Transfer> transfers);

 private:
  // The staging buffer is half of `kPieceBytes`, since a reduce-scatter's scratch memory is up to 1.5 times
  // the size of its input.
  static constexpr int64_t kStagingBytes = kPieceBytes / 2;

  // All of the staging memory, in the type that `dtype` is summed in.
  Tensor staging_for(DType dtype) const;
  void run_in_place(ucc_coll_type_t type, const Tensor& buffer, const char* action);

  std::unique_ptr<double[]> staging_ =
      std::make_unique_for_overwrite<double[]>(kStagingBytes / sizeof(double));
};

}  // namespace trainer::ucc
