#include <fmt/format.h>

#include "comm/launch/launcher.h"
#include "trainer/cli/command.h"
#include "trainer/cli/launch_flags.h"
#include "trainer/metrics/console.h"
#include "trainer/selftest/reference.h"
#include "trainer/selftest/selftest.h"
#include "trainer/selftest/timing.h"
#include "trainer/setup/hardware.h"

namespace trainer {
namespace {

// Counts this rank's outcomes. Passes are shown for the leader only.
class OutcomeCounter {
 public:
  explicit OutcomeCounter(Job& job) : job_(job) {}

  void add(const selftest::Outcome& outcome) {
    ++(outcome.passed ? passed_ : failed_);
    if (outcome.passed && !job_.is_leader()) return;
    say(fmt::format("{} {}{}: {}", outcome.passed ? "ok  " : "FAIL", outcome.name,
                    job_.is_leader() ? "" : fmt::format(" on rank {}", job_.rank()), outcome.detail));
  }

  // Prints the totals over all ranks, and returns the exit status.
  int conclude() {
    const int passed = sum(passed_);
    const int failed = sum(failed_);
    if (passed + failed == 0) throw InputError("--filter matches no case");
    if (job_.is_leader()) say(fmt::format("{} passed, {} failed", passed, failed));
    return failed == 0 ? 0 : 1;
  }

 private:
  int sum(int count) {
    int total = 0;
    for (const std::string& other : job_.all_gather(std::to_string(count))) total += std::stoi(other);
    return total;
  }

  Job& job_;
  int passed_ = 0;
  int failed_ = 0;
};

int check(Job& job, Device& device, const selftest::Options& options) {
  const auto oracle = device.info().kind == "cpu" ? selftest::open_reference_device() : open_host_device(job);
  const auto communicator = connect(job, device);
  OutcomeCounter counter(job);
  job.run_or_fail([&] {
    const auto observe = [&](const selftest::Outcome& outcome) {
      report_progress();
      counter.add(outcome);
    };
    job.set_phase("checking kernels");
    selftest::check_kernels(device, *oracle, options, observe);
    job.set_phase("checking collectives");
    selftest::check_collectives(device, *communicator, options, observe);
  });
  return counter.conclude();
}

void print_timing(const selftest::Timing& timing) {
  say(fmt::format("{:<44}{:>10.3f} ms  floor{:>9.3f} ms{:>5.0f}%  {}", timing.name, timing.milliseconds,
                  timing.floor, 100 * timing.floor / timing.milliseconds, timing.rate));
}

struct SelftestCommand final : Command {
  std::string device = "auto";
  std::optional<int64_t> devices;
  selftest::Options options;
  bool timing = false;
  LaunchFlags flags;

  Usage usage() override {
    Usage usage{"selftest", "Check kernels and collectives on this hardware.", "--device cuda"};
    usage.value("--device", device, types::one_of({"auto", "cuda", "cpu"}),
                "What to check: auto, cuda or cpu");
    usage.value("--devices", devices, types::maybe(types::integer(1, 1024)),
                "Processes to start; by default one per GPU");
    usage.text("--filter", options.filter, "Only the cases whose name holds this");
    usage.flag("--quick", options.quick, "Only small shapes");
    usage.flag("--own-kernels", options.own_kernels, "Leave out cuBLASLt and cuDNN");
    usage.flag("--huge", options.huge, "Also tensors past 2^31 elements");
    usage.flag("--timing", timing, "Time each kernel against its roofline time instead");
    flags.add_options(usage);
    return usage;
  }

  int run(const Arguments& arguments) override {
    TrainerSection settings{.device = device};
    if (devices || timing) settings.devices = Devices{static_cast<int>(devices.value_or(1))};
    const std::optional<Launch> launch = detect_launch();
    const Launch alone = with_settings({});
    if (const bool needs_launcher = flags.need_launcher(launch); !launch || needs_launcher) {
      const int count = processes_to_start(settings);
      if (count > 1 || needs_launcher) return launch_ranks(count, arguments, flags.resolve(launch));
    }

    Job job(launch.value_or(alone));
    int status = 0;
    job.run_or_fail([&] {
      const auto opened = open_device(job, settings);
      if (job.is_leader()) say(fmt::format("{}: {}", opened->info().kind, opened->info().name));
      if (!timing) {
        status = check(job, *opened, options);
      } else if (job.is_leader()) {
        selftest::time_kernels(*opened, options.filter, print_timing);
      }
      job.finish();
    });
    return status;
  }
};

}  // namespace

std::unique_ptr<Command> selftest_command() { return std::make_unique<SelftestCommand>(); }

}  // namespace trainer
