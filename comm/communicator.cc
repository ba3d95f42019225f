#include "comm/communicator.h"

#include "comm/operands.h"
#include "comm/pulse.h"

namespace trainer {

void SoloCommunicator::exchange(std::span<const Transfer> transfers, Stream& stream) {
  copy_own_and_list_rest(*this, transfers, stream);
}

void SoloCommunicator::await(Event& event) {
  event.synchronize();
  note_advance();
}

}  // namespace trainer
