#include "comm/ucc/backend.h"

#include "comm/collectives/blocked_signals.h"
#include "comm/collectives/operands.h"
#include "comm/ucc/team.h"
#include "cpu/stream.h"

namespace trainer::ucc {
namespace {

class UccCommunicator final : public Communicator {
 public:
  UccCommunicator(HeartbeatTracker& heartbeat, std::shared_ptr<Team> team)
      : heartbeat_(heartbeat), team_(std::move(team)) {}
  ~UccCommunicator() override { team_->stop(); }

  int rank() const override { return team_->group().rank; }
  int size() const override { return team_->group().size(); }

  void all_reduce(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    ensure_summable(buffer);
    enqueue_collective(&Team::all_reduce, buffer, stream);
  }

  void reduce_scatter(const Tensor& buffer, Stream& stream) override {
    if (own_slice(*this, buffer).empty()) return;
    ensure_summable(buffer);
    enqueue_collective(&Team::reduce_scatter, buffer, stream);
  }

  void all_gather(const Tensor& buffer, Stream& stream) override {
    if (!own_slice(*this, buffer).empty()) enqueue_collective(&Team::all_gather, buffer, stream);
  }

  void exchange(std::span<const Transfer> transfers, Stream& stream) override {
    const std::vector<Transfer> rest = copy_own_and_list_rest(*this, transfers, stream);
    if (!rest.empty()) cpu::enqueue(stream, [team = team_, rest] { team->exchange(rest); });
  }

  // An operation that fails, on any team, ends the job.
  void await(Event& event) override { event.synchronize(); }

 private:
  void enqueue_collective(void (Team::*collective)(const Tensor&), const Tensor& buffer, Stream& stream) {
    heartbeat_.count_collective(team_->group().number);
    cpu::enqueue(stream, [team = team_, collective, buffer] { (*team.*collective)(buffer); });
  }

  HeartbeatTracker& heartbeat_;
  std::shared_ptr<Team> team_;  // Shared with queued work, since a stream may outlive this.
};

}  // namespace

std::unique_ptr<Communicator> connect(Job& job, int color) {
  if (job.size() == 1) return std::make_unique<SoloCommunicator>();
  const BlockedSignals blocked;
  const auto team = std::make_shared<Team>(job, form_group(job, color));
  job.at_finish([team] { team->close(); });
  if (team->group().size() == 1) return std::make_unique<SoloCommunicator>();
  return std::make_unique<UccCommunicator>(job.heartbeat(), team);
}

}  // namespace trainer::ucc
