#include "comm/collectives/operands.h"

namespace trainer {

void ensure_summable(const Tensor& buffer) {
  const DType type = buffer.dtype;
  ensure(type == DType::kF32 || type == DType::kF64 || type == DType::kBF16 || type == DType::kF16,
         "only floating-point elements can be summed over ranks");
}

Tensor own_slice(const Communicator& group, const Tensor& buffer) {
  ensure(buffer.size() % group.size() == 0, "a buffer does not divide evenly among the ranks");
  const int64_t count = buffer.size() / group.size();
  return buffer.slice(group.rank() * count, count);
}

std::vector<Transfer> copy_own_and_list_rest(const Communicator& group, std::span<const Transfer> transfers,
                                             Stream& stream) {
  std::vector<Transfer> rest;
  std::vector<Tensor> sent;
  std::vector<Tensor> received;
  for (const Transfer& transfer : transfers) {
    if (transfer.buffer.empty()) continue;
    ensure(transfer.peer >= 0 && transfer.peer < group.size(), "a transfer's peer is outside the group");
    if (transfer.peer != group.rank()) {
      rest.push_back(transfer);
    } else {
      (transfer.way == Transfer::Way::kSend ? sent : received).push_back(transfer.buffer);
    }
  }
  ensure(sent.size() == received.size(), "a rank's sends to itself and its receives do not pair up");
  for (size_t index = 0; index < sent.size(); ++index) {
    ensure(sent[index].dtype == received[index].dtype, "a rank receives from itself in another type");
    stream.copy(sent[index], received[index]);
  }
  return rest;
}

}  // namespace trainer
