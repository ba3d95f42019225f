#include "trainer/checkpoint/part_writer.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "core/hash.h"
#include "trainer/checkpoint/parts.h"

namespace trainer {
namespace {

// This many files fit in the buffer, and may be on their way to the disk at once.
constexpr int64_t kFilesInBuffer = 4;

}  // namespace

FileDigest write_durably(const std::filesystem::path& file, std::string_view head, std::string_view body) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  ensure(XXH3_64bits_reset(hash.get()) == XXH_OK, "no memory for a hash");
  for (const std::string_view bytes : {head, body})
    ensure(XXH3_64bits_update(hash.get(), bytes.data(), bytes.size()) == XXH_OK, "cannot hash a file");
  with_retries([&] {
    OutputFile output(file);
    output.write(head);
    output.write(body);
    output.commit();
  });
  return {file.filename().string(), std::ssize(head) + std::ssize(body),
          hash_text(XXH3_64bits_digest(hash.get()))};
}

PartWriter::PartWriter(Device& device, StateDict& state, int rank, int64_t buffer_bytes,
                       std::function<void()> on_progress)
    : state_(state), on_progress_(std::move(on_progress)) {
  std::vector<StatePart> weights;
  std::vector<StatePart> optimizer;
  for (StatePart& part : state.parts_to_save()) {
    std::vector<StatePart>& list = part.kind == kWeights ? weights : optimizer;
    list.push_back(std::move(part));
  }
  const int64_t capacity = std::max(buffer_bytes / kElementBytes, kFilesInBuffer);
  plan(fmt::format("weights-{:05}", rank), weights, capacity / kFilesInBuffer);
  plan(fmt::format("optimizer-{:05}", rank), optimizer, capacity / kFilesInBuffer);

  int64_t next = 0;
  int64_t used = 1;
  for (File& file : files_) {
    file.offset = next + file.count <= capacity ? next : 0;
    next = file.offset + file.count;
    used = std::max(used, next);
    std::vector<StatePart> stored;
    stored.reserve(file.cuts.size());
    for (const Cut& cut : file.cuts) {
      Region& region = stored.emplace_back(cut.part).region;
      region.first += cut.first;
      region.count = cut.count;
    }
    file.header = part_file_header(stored);
    bytes_ += std::ssize(file.header) + file.count * kElementBytes;
  }
  buffer_ = device.allocate(used * kElementBytes, MemoryKind::kPinnedHost);
}

void PartWriter::plan(const std::string& prefix, const std::vector<StatePart>& parts, int64_t file_elements) {
  int number = 0;
  for (const StatePart& part : parts) {
    for (int64_t first = 0; first < part.region.count;) {
      if (number == 0 || files_.back().count == file_elements) {
        files_.push_back({.name = fmt::format("{}-{:03}.safetensors", prefix, number++)});
      }
      File& file = files_.back();
      const int64_t count = std::min(part.region.count - first, file_elements - file.count);
      file.cuts.push_back({part, first, count});
      file.count += count;
      first += count;
    }
  }
}

void PartWriter::start(const std::filesystem::path& folder) {
  ensure(writes_.empty(), "a save began before the last had finished");
  writes_.reserve(files_.size());
  // Writing begins only when the copying is over or has to wait, since the two compete for the memory bus.
  const auto write_up_to = [&](size_t end) {
    while (writes_.size() < end) {
      const File& file = files_[writes_.size()];
      const std::string_view body(reinterpret_cast<const char*>(values_of(file)), file.count * kElementBytes);
      writes_.push_back(std::async(std::launch::async, write_durably, folder / file.name,
                                   std::string_view(file.header), body)
                            .share());
    }
  };
  size_t durable = 0;  // This many of the first files are known to have left the buffer.
  for (size_t index = 0; index < files_.size(); ++index) {
    const File& file = files_[index];
    const auto overlaps = [&](const File& other) {
      return other.offset < file.offset + file.count && file.offset < other.offset + other.count;
    };
    for (; std::any_of(&files_[durable], &files_[index], overlaps); ++durable) {
      write_up_to(index);
      try {
        writes_[durable].get();
      } catch (const Error&) {
        return;  // `finish` rethrows the error.
      }
      on_progress_();
    }
    float* next = values_of(file);
    for (const Cut& cut : file.cuts) {
      state_.read(cut.part, cut.first, host_tensor(next, cut.count));
      next += cut.count;
    }
  }
  write_up_to(files_.size());
}

bool PartWriter::done() const {
  return std::ranges::all_of(writes_, [](const std::shared_future<FileDigest>& write) {
    return write.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

std::vector<FileDigest> PartWriter::finish() {
  std::vector<FileDigest> digests;
  digests.reserve(writes_.size());
  // After a failure, destroying the list waits for the other writes.
  for (const std::shared_future<FileDigest>& write : std::exchange(writes_, {})) {
    digests.push_back(write.get());
    on_progress_();
  }
  return digests;
}

}  // namespace trainer
