#include <fmt/format.h>

#include <cstdio>

#include "trainer/cli/command.h"
#include "trainer/huggingface/hugging_face.h"
#include "trainer/metrics/console.h"
#include "trainer/setup/hardware.h"
#include "trainer/tasks/transcribe.h"

namespace trainer {
namespace {

struct TranscribeCommand final : Command {
  std::string source;
  std::vector<std::string> files;
  std::string device = "auto";
  std::optional<DType> precision;
  bool best = false;

  Usage usage() override {
    Usage usage{"transcribe", "Print what is said in audio files, one line for each.",
                "runs/digits --best one.wav two.flac"};
    usage.text("SOURCE", source, "A speech checkpoint, or a run for its newest").required = true;
    usage.list("AUDIO", files, "WAV or FLAC files at the model's sample rate").required = true;
    usage.flag("--best", best, "Take the run's best checkpoint instead");
    usage.value("--device", device, types::one_of({"auto", "cuda", "cpu"}), "auto, cuda or cpu");
    usage.value("--precision", precision, types::maybe(types::precision()),
                "fp32, bf16 or fp16; by default the device's");
    return usage;
  }

  int run(const Arguments& /*arguments*/) override {
    const StoredModel model = open_model(source, best ? Pick::kBest : Pick::kNewest);
    const Transcriber transcriber(model, source, files);
    Job job(Launch{});
    const auto opened = open_device(job, {.device = device});
    const DeviceInfo& info = opened->info();
    // Standard output holds the transcripts alone.
    fmt::print(stderr, "step {} of {} on {}: {}\n", model.step.value_or(0), source, info.kind, info.name);
    transcriber.run(*opened, precision.value_or(info.preferred_precision),
                    [](const std::string& line) { say(line); });
    job.finish();
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> transcribe_command() { return std::make_unique<TranscribeCommand>(); }

}  // namespace trainer
