#include "trainer/speech/audio.h"

#include <fmt/format.h>
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <mutex>
#include <numeric>
#include <shared_mutex>

#include "core/error.h"
#include "core/text.h"

namespace trainer {
namespace {

class AudioFile {
 public:
  AudioFile(const std::string& path, int64_t sample_rate) : path_(path) {
    std::error_code error;
    const uintmax_t bytes = std::filesystem::file_size(path, error);
    if (error) fail(fmt::format("cannot be read: {}; correct the path", error.message()));
    if (bytes == 0) fail("is empty; replace it");
    open();
    if (info_.samplerate != sample_rate) {
      fail(fmt::format("has a sample rate of {} Hz, but speech.sample_rate is {}; resample it",
                       info_.samplerate, sample_rate));
    }
    if (info_.frames == 0) fail("holds no audio; replace it");
  }

  // A FLAC file that was written to a pipe does not state its length.
  bool states_length() const { return info_.frames != SF_COUNT_MAX; }
  int64_t length() const { return info_.frames; }

  // It reads a block at a time, so that a damaged header cannot ask for all memory.
  std::vector<float> read(const AudioPart& part) {
    constexpr int64_t kBlock = 8192;
    // A file of unknown length cannot be searched, so it is read from its start.
    int64_t position = states_length() ? part.first : 0;
    if (position > 0 && sf_seek(file_.get(), position, SEEK_SET) != position)
      fail_to_decode(fmt::format("sample {} cannot be reached", with_commas(position)));
    const int64_t end = part.count ? part.first + *part.count : SF_COUNT_MAX;
    const int channels = info_.channels;
    std::vector<float> block(kBlock * channels);
    std::vector<float> samples;
    for (sf_count_t count = kBlock; count == kBlock && position < end;) {
      count = sf_readf_float(file_.get(), block.data(), std::min(kBlock, end - position));
      if (sf_error(file_.get()) != SF_ERR_NO_ERROR) fail_to_decode(sf_strerror(file_.get()));
      for (const float* frame = block.data(); frame < block.data() + count * channels; frame += channels) {
        if (position++ < part.first) continue;
        samples.push_back(std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels));
        if (!std::isfinite(samples.back())) fail_to_decode("it holds a value that is not finite");
      }
    }
    if (states_length() && position != std::min(end, length())) {
      fail_to_decode(
          fmt::format("it ends after {} of {} samples", with_commas(position), with_commas(length())));
    }
    return samples;
  }

 private:
  // The library keeps the cause of a failure in a global, so the attempt that reports one runs alone.
  void open() {
    static std::shared_mutex mutex;
    const auto attempt = [&] {
      info_ = {};
      file_.reset(sf_open(path_ == "-" ? "./-" : path_.c_str(), SFM_READ, &info_));
      return file_ != nullptr;
    };
    if (const std::shared_lock lock(mutex); attempt()) return;
    if (const std::unique_lock lock(mutex); !attempt()) fail_to_decode(sf_strerror(nullptr));
  }

  [[noreturn]] void fail_to_decode(std::string_view cause) const {
    if (cause.ends_with('.')) cause.remove_suffix(1);
    fail(fmt::format("cannot be decoded ({}); replace it with a sound WAV or FLAC file", cause));
  }
  [[noreturn]] void fail(const std::string& reason) const { throw InputError(path_ + " " + reason); }

  std::string path_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
};

}  // namespace

std::vector<float> read_audio(const std::string& path, int64_t sample_rate, const AudioPart& part) {
  return AudioFile(path, sample_rate).read(part);
}

int64_t count_audio_samples(const std::string& path, int64_t sample_rate) {
  AudioFile file(path, sample_rate);
  return file.states_length() ? file.length() : std::ssize(file.read({}));
}

}  // namespace trainer
