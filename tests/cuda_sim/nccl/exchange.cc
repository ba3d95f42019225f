#include "tests/cuda_sim/nccl/exchange.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "tests/cuda_sim/nccl/operation.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {
namespace {

class Exchange final : public Operation {
 public:
  Exchange(const std::shared_ptr<Group>& group, const std::vector<Transfer>& transfers) : Operation(group) {
    parts_.reserve(transfers.size());
    for (const Transfer& transfer : transfers) parts_.push_back({transfer});
  }

 private:
  struct Part : Transfer {
    int64_t number = 0;  // Transfers with the same direction and peer are numbered from 1.
    int64_t bytes_done = 0;
  };

  std::string name() const override { return "an exchange"; }

  void announce() override {
    for (Part& part : parts_) {
      Link& link = group().own().links.at(part.peer);
      part.number = ++(part.way == Transfer::Way::kSend ? link.sends_begun : link.receives_begun);
    }
  }

  bool proceed() override {
    std::set<std::pair<Transfer::Way, int>> busy;
    for (Part& part : parts_) {
      if (busy.contains({part.way, part.peer}) || part.number == 0) continue;
      if (part.way == Transfer::Way::kSend ? send(part) : receive(part)) {
        part.number = 0;
      } else {
        busy.emplace(part.way, part.peer);
      }
    }
    return busy.empty();
  }

  // The peer's side of its link with us.
  const Link& link_of(const Seat& peer) const { return peer.links.at(group().rank()); }

  bool send(Part& part) {
    if (!has_begun(part.peer,
                   [&](const Seat& seat) { return link_of(seat).receives_begun >= part.number; })) {
      return false;
    }
    Link& ours = group().own().links.at(part.peer);
    if (link_of(group().seats()[part.peer]).pieces_received < ours.pieces_sent) return false;
    if (part.bytes_done == part.buffer.bytes()) return true;
    const Tensor piece = next_piece(part);
    ours.count = part.buffer.size();
    ours.dtype = part.buffer.dtype;
    std::memcpy(ours.staging.data(), piece.data, piece.bytes());
    ++ours.pieces_sent;
    return false;
  }

  bool receive(Part& part) {
    if (!has_begun(part.peer, [&](const Seat& seat) { return link_of(seat).sends_begun >= part.number; })) {
      return false;
    }
    Link& ours = group().own().links.at(part.peer);
    const Link& theirs = link_of(group().seats()[part.peer]);
    if (theirs.pieces_sent == ours.pieces_received) return false;
    if (theirs.count != part.buffer.size() || theirs.dtype != part.buffer.dtype) {
      throw Error(
          fmt::format("transfer {} does not match: rank {} sends {} {} elements and rank {} receives {} {}",
                      part.number, part.peer, theirs.count, name_of(theirs.dtype), group().rank(),
                      part.buffer.size(), name_of(part.buffer.dtype)));
    }
    const Tensor piece = next_piece(part);
    std::memcpy(piece.data, theirs.staging.data(), piece.bytes());
    ++ours.pieces_received;
    return part.bytes_done == part.buffer.bytes();
  }

  Tensor next_piece(Part& part) {
    require_device_memory(part.buffer.data, part.buffer.bytes(), "a transfer's buffer");
    const int64_t bytes = std::min(part.buffer.bytes() - part.bytes_done, kLinkBytes);
    part.bytes_done += bytes;
    note_progress();
    return part.buffer.as_bytes().slice(part.bytes_done - bytes, bytes);
  }

  std::vector<Part> parts_;  // A finished part has the number 0.
};

}  // namespace

void enqueue_exchange(const std::shared_ptr<Group>& group, const std::vector<Transfer>& transfers,
                      cudaStream_t stream) {
  Operation::enqueue(std::make_shared<Exchange>(group, transfers), stream);
}

}  // namespace trainer::cuda_sim
