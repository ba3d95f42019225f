#include "comm/ucc/team.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace trainer::ucc {
namespace {

// The buffer must hold fp32, fp64 or bytes.
ucc_coll_buffer_info_t describe(const Tensor& buffer) {
  const ucc_datatype_t floating = buffer.dtype == DType::kF32 ? UCC_DT_FLOAT32 : UCC_DT_FLOAT64;
  return {buffer.data, static_cast<ucc_count_t>(buffer.size()),
          buffer.dtype == DType::kU8 ? UCC_DT_UINT8 : floating, UCC_MEMORY_TYPE_HOST};
}

void copy_as(const Tensor& source, const Tensor& destination) {
  if (source.dtype == destination.dtype) {
    std::memcpy(destination.data, source.data, source.bytes());
  } else {
    convert(source.data, source.dtype, destination.data, destination.dtype, source.size());
  }
}

}  // namespace

// UCC cannot sum fp16 on the host, and would round bf16 at every hop.
Tensor Team::staging_for(DType dtype) const {
  const DType wide = dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  return {nullptr, staging_.get(), wide, kStagingBytes / size_of(wide)};
}

void Team::run_in_place(ucc_coll_type_t type, const Tensor& buffer, const char* action) {
  ucc_coll_args_t operation{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .coll_type = type,
                            .src = {.info = describe(buffer)},
                            .dst = {.info = describe(buffer)},
                            .op = UCC_OP_SUM,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE};
  run({&operation, 1}, action);
}

void Team::all_reduce(const Tensor& buffer) {
  const Tensor staging = staging_for(buffer.dtype);
  const bool widened = staging.dtype != buffer.dtype;
  const int64_t most = widened ? staging.size() : kPieceBytes / size_of(buffer.dtype);
  for (int64_t first = 0; first < buffer.size(); first += most) {
    const Tensor piece = buffer.slice(first, std::min(most, buffer.size() - first));
    const Tensor summed = widened ? staging.slice(0, piece.size()) : piece;
    if (widened) copy_as(piece, summed);
    run_in_place(UCC_COLL_TYPE_ALLREDUCE, summed, "complete an all-reduce");
    if (widened) copy_as(summed, piece);
  }
}

// Each round reduces the same range of every rank's shard.
void Team::reduce_scatter(const Tensor& buffer) {
  const Tensor staging = staging_for(buffer.dtype);
  const int ranks = group().size();
  const int64_t slice = buffer.size() / ranks;
  const int64_t most = staging.size() / ranks;
  for (int64_t first = 0; first < slice; first += most) {
    const int64_t count = std::min(most, slice - first);
    for (int rank = 0; rank < ranks; ++rank) {
      copy_as(buffer.slice(rank * slice + first, count), staging.slice(rank * count, count));
    }
    run_in_place(UCC_COLL_TYPE_REDUCE_SCATTER, staging.slice(0, ranks * count), "complete a reduce-scatter");
    copy_as(staging.slice(group().rank * count, count), buffer.slice(group().rank * slice + first, count));
  }
}

void Team::all_gather(const Tensor& buffer) {
  run_in_place(UCC_COLL_TYPE_ALLGATHER, buffer.as_bytes(), "complete an all-gather");
}

// UCC expresses a point-to-point transfer as a broadcast within a set of two ranks.
void Team::exchange(std::span<const Transfer> transfers) {
  std::vector<ucc_coll_args_t> operations;
  operations.reserve(transfers.size());
  for (const Transfer& transfer : transfers) {
    const bool sends = transfer.way == Transfer::Way::kSend;
    const int sender = sends ? group().rank : transfer.peer;
    const int receiver = sends ? transfer.peer : group().rank;
    operations.push_back(
        {.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
         .coll_type = UCC_COLL_TYPE_BCAST,
         .src = {.info = describe(transfer.buffer.as_bytes())},
         .root = static_cast<uint64_t>(sender),
         .active_set = {.start = static_cast<uint64_t>(sender), .stride = receiver - sender, .size = 2}});
  }
  run(operations, "complete a transfer");
}

}  // namespace trainer::ucc
