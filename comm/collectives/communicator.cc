#include "comm/collectives/communicator.h"

#include "comm/collectives/operands.h"
#include "comm/health/heartbeat.h"

namespace trainer {

void SoloCommunicator::exchange(std::span<const Transfer> transfers, Stream& stream) {
  copy_own_and_list_rest(*this, transfers, stream);
}

void SoloCommunicator::await(Event& event) {
  event.synchronize();
  report_progress();
}

}  // namespace trainer
