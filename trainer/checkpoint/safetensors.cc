#include "trainer/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <cstring>

#include "core/hash.h"
#include "trainer/checkpoint/json_file.h"

namespace trainer {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);

const char* stored_name(DType dtype) {
  if (dtype == DType::kF32) return "F32";
  return dtype == DType::kBF16 ? "BF16" : "F16";
}

// -1 if a size is negative or the product overflows.
int64_t bytes_of(const Shape& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return bytes;
}

StoredTensor read_entry(const std::string& name, const Json& entry, std::string_view data,
                        const std::filesystem::path& file) {
  StoredTensor tensor{.name = name, .file = file, .shape = entry.at("shape")};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    if (entry.at("dtype") == stored_name(dtype)) tensor.dtype = dtype;
  }
  const int64_t begin = entry.at("data_offsets").at(0);
  const int64_t end = entry.at("data_offsets").at(1);
  if (begin < 0 || begin > end || end > std::ssize(data) ||
      (tensor.dtype && end - begin != bytes_of(tensor.shape, *tensor.dtype))) {
    throw InputError(fmt::format("{}: tensor {} does not fit the file, which is truncated or damaged",
                                 file.string(), name));
  }
  tensor.data = data.data() + begin;
  return tensor;
}

}  // namespace

void StoredTensor::read(int64_t first, std::span<float> values, int64_t stride) const {
  const DType stored = dtype.value_or(DType::kU8);
  convert(data + first * size_of(stored), stored, values.data(), DType::kF32, std::ssize(values), stride);
}

void TensorFiles::add(const std::filesystem::path& file) {
  folder_ = file.parent_path();
  const std::string_view bytes = files_.emplace_back(file).bytes();
  uint64_t length = 0;
  if (bytes.size() > kLengthBytes) std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length == 0 || length > bytes.size() - kLengthBytes) {
    const bool pointer = bytes.starts_with("version https://git-lfs");
    throw InputError(
        fmt::format("{}: not a safetensors file; {}", file.string(),
                    pointer ? "it is a Git LFS pointer, so run git lfs pull" : "is it truncated?"));
  }
  read_json(bytes.substr(kLengthBytes, length), file, [&](const Json& header) {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      if (!tensors_.emplace(name, read_entry(name, entry, bytes.substr(kLengthBytes + length), file))
               .second) {
        throw InputError(
            fmt::format("{}: tensor {} is also in {}", file.string(), name, tensors_.at(name).file.string()));
      }
    }
  });
}

const StoredTensor& TensorFiles::at(const std::string& name, const Shape& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end())
    throw InputError(fmt::format("{}: tensor {} is missing", folder_.string(), name));
  const StoredTensor& tensor = found->second;
  if (tensor.shape != shape) {
    throw InputError(fmt::format("{}: tensor {} has shape {}, but the model's config calls for {}",
                                 tensor.file.string(), name, tensor.shape, shape));
  }
  if (!tensor.dtype) {
    throw InputError(fmt::format("{}: tensor {} is not fp32, bf16 or fp16", tensor.file.string(), name));
  }
  return tensor;
}

FileDigest digest_of(const std::filesystem::path& file) {
  const MappedFile mapped(file);
  const std::string_view bytes = mapped.bytes();
  return {file.filename().string(), std::ssize(bytes), hash_text(hash_of(bytes))};
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& file, const std::vector<Entry>& entries,
                                     DType dtype)
    : file_(file),
      dtype_(dtype),
      digest_{file.filename().string()},
      hash_(XXH3_createState(), XXH3_freeState) {
  ensure(XXH3_64bits_reset(hash_.get()) == XXH_OK, "no memory for a hash");
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const Entry& entry : entries) {
    const int64_t end = offset + bytes_of(entry.shape, dtype);
    header[entry.name] = {
        {"dtype", stored_name(dtype)}, {"shape", entry.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  write({reinterpret_cast<const char*>(&length), kLengthBytes});
  write(text);
  expected_bytes_ = digest_.bytes + offset;
}

void SafetensorsWriter::append(std::span<const float> values) {
  if (dtype_ == DType::kF32) {
    write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    return;
  }
  narrowed_.resize(values.size() * size_of(dtype_));
  convert(values.data(), DType::kF32, narrowed_.data(), dtype_, std::ssize(values));
  write(narrowed_);
}

FileDigest SafetensorsWriter::commit() {
  ensure(digest_.bytes == expected_bytes_, "a safetensors file does not match its header");
  file_.commit();
  digest_.xxh3 = hash_text(XXH3_64bits_digest(hash_.get()));
  return digest_;
}

void SafetensorsWriter::write(std::string_view bytes) {
  file_.write(bytes);
  XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size());
  digest_.bytes += std::ssize(bytes);
}

}  // namespace trainer
