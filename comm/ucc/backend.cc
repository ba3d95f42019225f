#include "comm/ucc/backend.h"

#include <exception>

#include "comm/ucc/team.h"
#include "cpu/stream.h"

namespace trainer::ucc {
namespace {

class UccCommunicator final : public Communicator {
 public:
  explicit UccCommunicator(Job& job) : job_(job), team_(std::make_shared<Team>(job)) {}

  ~UccCommunicator() override {
    // Closing takes all ranks, and after an error or the job's end they are not there for it.
    if (std::uncaught_exceptions() > 0 || job_.finished()) {
      team_->abandon();
      return;
    }
    try {
      team_->close();
    } catch (const std::exception& error) {
      job_.fail(ExitStatus::kFailed, error.what());
    }
  }

  int rank() const override { return job_.rank(); }
  int size() const override { return job_.size(); }

  void all_reduce(const Tensor& buffer, Stream& stream) override {
    ensure(buffer.dtype == DType::kF32 || buffer.dtype == DType::kF64, "an all-reduce takes fp32 or fp64");
    cpu::enqueue(stream, [team = team_, buffer] { team->all_reduce(buffer); });
  }

  // A collective that fails completes the events behind it, with its error.
  void await(Event& event) override { event.synchronize(); }

 private:
  Job& job_;
  std::shared_ptr<Team> team_;  // Shared with queued work, since a stream may outlive this.
};

}  // namespace

std::unique_ptr<Communicator> connect(Job& job) {
  if (job.size() == 1) return std::make_unique<SoloCommunicator>();
  return std::make_unique<UccCommunicator>(job);
}

}  // namespace trainer::ucc
