#include "trainer/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "core/hash.h"
#include "core/json/json.h"
#include "core/text.h"

namespace trainer {
namespace {

constexpr size_t kHeaderLengthBytes = sizeof(uint64_t);

const char* stored_name(DType dtype) {
  if (dtype == DType::kF32) return "F32";
  return dtype == DType::kBF16 ? "BF16" : "F16";
}

// Returns -1 if a size is negative or the result overflows.
int64_t bytes_of(const Shape& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return bytes;
}

// Returns nothing unless the field is a list of non-negative integers.
std::optional<Shape> read_sizes(const UnorderedJson& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const UnorderedJson& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

StoredTensor read_entry(const std::string& name, const UnorderedJson& entry, std::string_view data,
                        const std::filesystem::path& file) {
  const auto fault = [&](const std::string& what) {
    return InputError(fmt::format("{}: tensor {} {}", file.string(), name, what));
  };
  const std::optional<Shape> shape = read_sizes(entry, "shape");
  const std::optional<Shape> offsets = read_sizes(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() ||
      !entry.contains("dtype") || !entry.at("dtype").is_string()) {
    throw fault(fmt::format("is described as {}; expected a dtype, a shape and two rising data_offsets",
                            quote(entry)));
  }
  if (offsets->back() > std::ssize(data)) {
    throw fault(fmt::format(
        "ends at byte {} of the data, which has only {}; the file is truncated, so fetch it again",
        with_commas(offsets->back()), with_commas(std::ssize(data))));
  }
  StoredTensor tensor{.name = name,
                      .file = file,
                      .shape = *shape,
                      .data = data.substr(offsets->front(), offsets->back() - offsets->front())};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    if (entry.at("dtype") == stored_name(dtype)) tensor.dtype = dtype;
  }
  if (tensor.dtype && std::ssize(tensor.data) != bytes_of(tensor.shape, *tensor.dtype)) {
    throw fault(fmt::format("has {} bytes, which is wrong for {} of shape {}; the file is damaged",
                            with_commas(std::ssize(tensor.data)), name_of(*tensor.dtype),
                            quote(entry.at("shape"))));
  }
  return tensor;
}

// The format allows no gap, no overlap and nothing after the last tensor.
void check_tiling(std::vector<const StoredTensor*> tensors, std::string_view data,
                  const std::filesystem::path& file) {
  std::ranges::sort(tensors, {}, [](const StoredTensor* tensor) {
    return std::pair(tensor->data.data(), tensor->data.size());
  });
  int64_t end = 0;
  for (const StoredTensor* tensor : tensors) {
    if (const int64_t begin = tensor->data.data() - data.data(); begin != end) {
      throw InputError(fmt::format(
          "{}: tensor {} starts at byte {} of the data, but those before it end at {}; the file is damaged",
          file.string(), tensor->name, with_commas(begin), with_commas(end)));
    }
    end += std::ssize(tensor->data);
  }
  if (end != std::ssize(data)) {
    throw InputError(fmt::format("{}: {} bytes follow the last tensor; the file is damaged", file.string(),
                                 with_commas(std::ssize(data) - end)));
  }
}

std::string_view header_of(std::string_view bytes, const std::filesystem::path& file) {
  const auto fault = [&](const std::string& why) {
    return InputError(fmt::format("{}: not a safetensors file; {}", file.string(), why));
  };
  if (bytes.starts_with("version https://git-lfs"))
    throw fault("it is a Git LFS pointer, so run git lfs pull");
  if (bytes.size() <= kHeaderLengthBytes)
    throw fault(fmt::format("it has only {} bytes; is it truncated?", bytes.size()));
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kHeaderLengthBytes);
  if (bytes[kHeaderLengthBytes] != '{') throw fault("no header starts at byte 8");
  if (length > uint64_t{kMaxJsonBytes}) {
    throw fault(
        fmt::format("its header claims {} bytes, and the limit is {}", length, byte_size(kMaxJsonBytes)));
  }
  if (length > bytes.size() - kHeaderLengthBytes)
    throw fault(fmt::format("it ends inside its header of {} bytes; is it truncated?", length));
  return bytes.substr(kHeaderLengthBytes, length);
}

}  // namespace

void StoredTensor::read(int64_t first, std::span<float> values, int64_t stride) const {
  const DType stored = dtype.value_or(DType::kU8);
  convert(data.data() + first * size_of(stored), stored, values.data(), DType::kF32, std::ssize(values),
          stride);
}

void TensorFiles::add(const std::filesystem::path& file) {
  folder_ = file.parent_path();
  const std::string_view bytes = files_.emplace_back(file).bytes();
  const std::string_view text = header_of(bytes, file);
  const std::string_view data = bytes.substr(kHeaderLengthBytes + text.size());
  read_json<UnorderedJson>(text, file, [&](const UnorderedJson& header) {
    std::vector<const StoredTensor*> added;
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const auto [place, is_new] = tensors_.emplace(name, read_entry(name, entry, data, file));
      if (!is_new) {
        throw InputError(
            fmt::format("{}: tensor {} is also in {}", file.string(), name, place->second.file.string()));
      }
      added.push_back(&place->second);
    }
    check_tiling(std::move(added), data, file);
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
    // Inserting by key would search all the entries so far.
    header.get_ref<Json::object_t&>().emplace_back(
        entry.name,
        Json{{"dtype", stored_name(dtype)}, {"shape", entry.shape}, {"data_offsets", {offset, end}}});
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kHeaderLengthBytes), ' ');
  const uint64_t length = text.size();
  write({reinterpret_cast<const char*>(&length), kHeaderLengthBytes});
  write(text);
  expected_bytes_ = digest_.bytes + offset;
}

void SafetensorsWriter::append(std::span<const float> values) {
  if (dtype_ == DType::kF32) {
    write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    return;
  }
  converted_.resize(values.size() * size_of(dtype_));
  convert(values.data(), DType::kF32, converted_.data(), dtype_, std::ssize(values));
  write(converted_);
}

FileDigest SafetensorsWriter::commit() {
  ensure(digest_.bytes == expected_bytes_, "a safetensors file does not match its header");
  file_.commit();
  digest_.xxh3 = hash_text(XXH3_64bits_digest(hash_.get()));
  return digest_;
}

void SafetensorsWriter::write(std::string_view bytes) {
  file_.write(bytes);
  ensure(XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size()) == XXH_OK, "cannot hash a file");
  digest_.bytes += std::ssize(bytes);
}

}  // namespace trainer
