// State that stays on the device.
#include "core/profile/profiler.h"
#include "optim/state_store.h"

namespace trainer {
namespace {

class ResidentStore final : public StateStore {
 public:
  ResidentStore(Arenas& arenas, const UpdatePlan& plan) : plan_(plan) {
    for (const SubGroup& group : plan.sub_groups()) records_.push_back(plan.record(arenas.device, group));
  }

  void start(const UpdateContext& context) override {
    context_ = &context;
    for (const Record& record : records_) {
      if (!record.master_weights.empty()) context.stream.zero(record.master_weights);
      for (const Tensor& values : record.state) {
        if (!values.empty()) context.stream.zero(values);
      }
    }
  }

  void run(const RuleGroup& rule_group, const UpdatePass& pass) override {
    for (int64_t i = rule_group.sub_groups.first;
         i < rule_group.sub_groups.first + rule_group.sub_groups.count; ++i) {
      const Span span(context_->stream, "compute",
                      {"update", "sub-group", i, plan_.record_bytes(plan_.sub_groups()[i])});
      context_->kernels.run_pass(narrowed(pass, plan_.sub_groups()[i], records_[i]));
    }
  }

  void read(const StateAddress& address, const Tensor& host) override {
    context_->stream.copy(address.in(records_[address.sub_group], host.size()), host);
    context_->wait();
  }

  void write(const StateAddress& address, const Tensor& host) override {
    context_->stream.copy(host, address.in(records_[address.sub_group], host.size()));
    context_->wait();
  }

 private:
  const UpdatePlan& plan_;
  std::vector<Record> records_;
  const UpdateContext* context_ = nullptr;
};

}  // namespace

std::unique_ptr<StateStore> make_resident_store(Arenas& arenas, const UpdatePlan& plan) {
  return std::make_unique<ResidentStore>(arenas, plan);
}

}  // namespace trainer
