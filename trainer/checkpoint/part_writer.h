// Writes one rank's parts of a checkpoint in the background, through a host buffer of a fixed size.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "core/device.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/engine/state_dict.h"

namespace trainer {

// Writes `head` and then `body`, and makes them durable, trying again after a fault.
FileDigest write_durably(const std::filesystem::path& file, std::string_view head,
                         std::string_view body = {});

// A file stays in the buffer until it is durable, so it can be written anew after a failed sync.
class PartWriter {
 public:
  // The buffer takes `buffer_bytes`, or the size of the parts if that is less. `on_progress` is called
  // whenever a wait for a file is over.
  PartWriter(Device& device, StateDict& state, int rank, int64_t buffer_bytes,
             std::function<void()> on_progress);

  // Returns the total size of this rank's files.
  int64_t bytes() const { return bytes_; }

  // Returns once the state has been copied, which waits for the disk only if it does not fit the buffer.
  void start(const std::filesystem::path& folder);
  // Returns whether `finish` would return without waiting.
  bool done() const;
  // Waits until the files are durable, or throws the first failure to write one.
  std::vector<FileDigest> finish();

 private:
  // A cut is `count` elements of a part, from its element `first` on.
  struct Cut {
    StatePart part;
    int64_t first = 0;
    int64_t count = 0;
  };
  struct File {
    std::string name;
    std::string header;
    std::vector<Cut> cuts;
    int64_t offset = 0;  // The offset in the buffer and the count are both in elements.
    int64_t count = 0;
  };

  void plan(const std::string& prefix, const std::vector<StatePart>& parts, int64_t file_elements);
  float* values_of(const File& file) const { return static_cast<float*>(buffer_.bytes().data) + file.offset; }

  StateDict& state_;
  std::function<void()> on_progress_;
  std::vector<File> files_;
  int64_t bytes_ = 0;
  Buffer buffer_;
  // There is one write for each file. They are declared last, so that they end before the buffer is freed.
  std::vector<std::shared_future<FileDigest>> writes_;
};

}  // namespace trainer
