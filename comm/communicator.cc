#include "comm/communicator.h"

#include "comm/operands.h"

namespace trainer {

void SoloCommunicator::exchange(std::span<const Transfer> transfers, Stream& stream) {
  copy_own_and_list_rest(*this, transfers, stream);
}

}  // namespace trainer
