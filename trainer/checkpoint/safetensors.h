// Reads safetensors files through a mapping, and writes them as a stream.
#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"

struct XXH3_state_s;

namespace trainer {

using Shape = std::vector<int64_t>;

struct StoredTensor {
  std::string name;
  std::filesystem::path file;
  std::optional<DType> dtype;  // This is empty for types other than fp32, bf16 and fp16.
  Shape shape;
  std::string_view data;

  // Reads elements first, first + stride, ... as fp32.
  void read(int64_t first, std::span<float> values, int64_t stride = 1) const;
};

// Indexes the tensors of one or more files by name.
class TensorFiles {
 public:
  // A header that is over the limit, or does not describe the data exactly, is an InputError.
  void add(const std::filesystem::path& file);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  // A tensor that is missing, of another shape or not floating-point is an InputError.
  const StoredTensor& at(const std::string& name, const Shape& shape) const;

 private:
  std::filesystem::path folder_;
  std::list<MappedFile> files_;
  std::map<std::string, StoredTensor> tensors_;
};

struct FileDigest {
  std::string name;
  int64_t bytes = 0;
  std::string xxh3;  // The hash has 64 bits, in hexadecimal.

  bool operator==(const FileDigest&) const = default;
};

FileDigest digest_of(const std::filesystem::path& file);

class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    Shape shape;
  };

  SafetensorsWriter(const std::filesystem::path& file, const std::vector<Entry>& entries, DType dtype);

  // Appends the next elements, in the order of the entries.
  void append(std::span<const float> values);
  // Makes the file durable, and returns the digest of the bytes that were written.
  FileDigest commit();

 private:
  void write(std::string_view bytes);

  OutputFile file_;
  DType dtype_;
  FileDigest digest_;
  int64_t expected_bytes_ = 0;
  std::shared_ptr<XXH3_state_s> hash_;
  std::string converted_;
};

}  // namespace trainer
