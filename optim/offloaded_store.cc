// Keeps the optimizer's state on the host. While the CPU updates one sub-group, the next one's gradients come
// in and the previous one's weights go out.
#include <algorithm>
#include <span>

#include "core/profile/phase_timer.h"
#include "core/profile/profiler.h"
#include "optim/host_records.h"

namespace trainer {
namespace {

constexpr auto kSmallTables =
    std::to_array({&UpdateInputs::totals, &UpdateInputs::clip_squares, &UpdateInputs::tensors,
                   &UpdateInputs::sums, &UpdateInputs::scalars, &UpdateInputs::factors});

struct Writes {
  bool record = false;
  bool gradients = false;
  bool weights = false;
};

Writes writes_of(const UpdatePass& pass) {
  if (pass.measure != UpdatePass::kApply) return {};
  return std::visit(
      []<typename R>(const R&) {
        return Writes{R::kSlots > 0 || R::kWritesMaster, R::kWritesGradient, R::kWritesWeights};
      },
      pass.rule);
}

class OffloadedStore final : public StateStore {
 public:
  OffloadedStore(Arenas& arenas, const UpdatePlan& plan, const UpdatePass& like,
                 const std::optional<std::string>& folder)
      : plan_(plan), records_(arenas, plan, folder) {
    const auto mirror = [&](const Tensor& tensor) {
      return arenas.host.take(tensor.dtype, tensor.rows, tensor.cols);
    };
    for (const auto table : kSmallTables) inputs_.*table = mirror(like.inputs.*table);
    tiles_ = mirror(like.tiles);
    partials_ = mirror(like.partials);
    int64_t largest = 0;
    for (const SubGroup& group : plan.sub_groups()) largest = std::max(largest, group.size);
    for (Dock& dock : docks_) {
      dock.gradients = arenas.host.take(like.gradients.dtype, largest);
      dock.weights = arenas.host.take(like.weights.dtype, largest);
    }
  }

  void start(const UpdateContext& context) override {
    context_ = &context;
    records_.start();
    std::ranges::copy(plan_.tiles(), tiles_.as<FlatTile>());
    std::fill_n(partials_.as<double>(), partials_.size(), 0.0);
    for (Dock& dock : docks_) dock.filled = context.device.create_event();
    copies_ = context.device.create_stream(StreamRole::kCommunication);
    host_stream_ = context.host.create_stream(StreamRole::kCompute);
    host_kernels_ = context.host.create_update_kernels(*host_stream_);
  }

  void run(const RuleGroup& rule_group, const UpdatePass& pass) override {
    UpdatePass on_host = bring_tables(pass);
    if (rule_group.sub_groups.count == 0 || !UpdateView(on_host.inputs).allowed()) return;
    const Writes writes = writes_of(pass);
    const int64_t bytes_out = (writes.gradients ? size_of(pass.gradients.dtype) : 0) +
                              (writes.weights ? size_of(pass.weights.dtype) : 0);
    const auto fetch = [&](int64_t index) {
      const Span span = copy_span("copy in", index, size_of(pass.gradients.dtype));
      for (const PlacedShard& shard : shards_of(index)) {
        copies_->copy(pass.gradients.slice(shard.gradient, shard.region.count),
                      dock(index).gradients.slice(shard.state, shard.region.count));
      }
      copies_->record(*dock(index).filled);
    };

    fetch(rule_group.sub_groups.first);
    records_.walk(rule_group.sub_groups, writes.record, [&](int64_t index, const Record& record) {
      if (index + 1 < rule_group.sub_groups.first + rule_group.sub_groups.count) fetch(index + 1);
      // The weights that this dock last sent were queued before these gradients, so that copy is done too.
      {
        const InPhase waiting(Phase::kSwapIn);
        dock(index).filled->synchronize();
      }
      on_host.gradients = dock(index).gradients;
      on_host.weights = dock(index).weights;
      {
        const SubGroup& group = plan_.sub_groups()[index];
        const Span span({"update", "sub-group", index, plan_.record_bytes(group)});
        host_kernels_->run_pass(narrowed(on_host, group, record));
      }
      if (bytes_out == 0) return;
      const Span span = copy_span("copy out", index, bytes_out);
      for (const PlacedShard& shard : shards_of(index)) {
        const int64_t count = shard.region.count;
        if (writes.gradients)
          copies_->copy(on_host.gradients.slice(shard.state, count),
                        pass.gradients.slice(shard.gradient, count));
        if (writes.weights)
          copies_->copy(on_host.weights.slice(shard.state, count), pass.weights.slice(shard.weight, count));
      }
    });
    if (pass.measure != UpdatePass::kApply) copies_->copy(partials_, pass.partials);
    const InPhase waiting(Phase::kSwapOut);
    copies_->synchronize();
  }

  void read(const StateAddress& address, const Tensor& host) override { records_.read(address, host); }
  void write(const StateAddress& address, const Tensor& host) override { records_.write(address, host); }

 private:
  // Where one sub-group's gradients arrive and its weights leave.
  struct Dock {
    Tensor gradients;
    Tensor weights;
    std::unique_ptr<Event> filled;
  };

  Dock& dock(int64_t sub_group) { return docks_[sub_group % docks_.size()]; }

  Span copy_span(const char* action, int64_t sub_group, int64_t bytes_per_element) const {
    return {*copies_,
            "copies",
            {action, "sub-group", sub_group, plan_.sub_groups()[sub_group].size * bytes_per_element}};
  }

  std::span<const PlacedShard> shards_of(int64_t sub_group) const {
    const IndexRange range = plan_.sub_groups()[sub_group].shards;
    return std::span(plan_.shards()).subspan(range.first, range.count);
  }

  // It also waits for the device to finish the gradients.
  UpdatePass bring_tables(UpdatePass pass) const {
    for (const auto table : kSmallTables) {
      if ((pass.inputs.*table).empty()) continue;
      context_->stream.copy(pass.inputs.*table, inputs_.*table);
      pass.inputs.*table = inputs_.*table;
    }
    context_->wait();
    pass.tiles = tiles_;
    pass.partials = partials_;
    pass.compact = true;
    return pass;
  }

  const UpdatePlan& plan_;
  HostRecords records_;
  UpdateInputs inputs_;
  Tensor tiles_;
  Tensor partials_;
  std::array<Dock, 2> docks_;
  const UpdateContext* context_ = nullptr;
  std::unique_ptr<Stream> copies_;
  std::unique_ptr<Stream> host_stream_;
  std::unique_ptr<UpdateKernels> host_kernels_;
};

}  // namespace

std::unique_ptr<StateStore> make_offloaded_store(Arenas& arenas, const UpdatePlan& plan,
                                                 const UpdatePass& like,
                                                 const std::optional<std::string>& folder) {
  return std::make_unique<OffloadedStore>(arenas, plan, like, folder);
}

}  // namespace trainer
