#include "trainer/data/megatron_writer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "trainer/data/megatron_index.h"
#include "trainer/data/packed_array.h"

namespace trainer {
namespace {

// `lengths` has an int32 for each sequence. A sequence among `continuations` starts no document.
template <typename Output>
void write_index(const Output& output, bool narrow, std::string_view lengths,
                 std::span<const int64_t> continuations) {
  const auto write = [&](auto value) { output(bytes_of_value(value)); };
  const int64_t sequences = std::ssize(lengths) / 4;
  output(kMegatronMagic);
  write(uint64_t{1});
  write(static_cast<uint8_t>(narrow ? 8 : 4));
  write(sequences);
  write(int64_t{sequences - std::ssize(continuations) + 1});
  for (int64_t i = 0; i < sequences; ++i) write(value_at<int32_t>(lengths, i));
  for (int64_t i = 0, offset = 0; i < sequences; ++i) {
    write(offset);
    offset += int64_t{value_at<int32_t>(lengths, i)} * (narrow ? 2 : 4);
  }
  for (int64_t i = 0; i <= sequences; ++i) {
    if (!std::ranges::binary_search(continuations, i)) write(i);
  }
}

}  // namespace

MegatronWriter::MegatronWriter(std::filesystem::path folder, int64_t vocab_size)
    : folder_(std::move(folder)),
      narrow_(vocab_size < 65500),  // Megatron has the same threshold.
      bin_(folder_ / "tokens.bin"),
      lengths_(folder_ / "lengths") {}

void MegatronWriter::append(std::span<const int32_t> ids) {
  if (std::ssize(ids) > std::numeric_limits<int32_t>::max() - length_) {
    end_sequence();
    continuations_.push_back(sequences_);
  }
  if (narrow_) narrow_ids_.assign(ids.begin(), ids.end());
  bin_.write(narrow_ ? bytes_of_all(narrow_ids_) : bytes_of_all(ids));
  length_ += static_cast<int32_t>(ids.size());
  tokens_ += std::ssize(ids);
}

void MegatronWriter::end_document() { end_sequence(); }

void MegatronWriter::end_sequence() {
  lengths_.write(bytes_of_value(std::exchange(length_, 0)));
  ++sequences_;
}

void MegatronWriter::commit() {
  bin_.commit();
  lengths_.flush();
  const MappedFile lengths(folder_ / "lengths");
  BufferedOutput index(folder_ / "tokens.idx");
  write_index([&](std::string_view bytes) { index.write(bytes); }, narrow_, lengths.bytes(), continuations_);
  index.commit();
  std::filesystem::remove(folder_ / "lengths");
}

std::pair<std::string, std::string> MegatronWriter::files_for(std::span<const int32_t> document) const {
  const std::vector<uint16_t> narrowed(document.begin(), document.end());
  const auto length = static_cast<int32_t>(document.size());
  std::string index;
  write_index([&](std::string_view bytes) { index += bytes; }, narrow_, bytes_of_value(length), {});
  return {std::string(narrow_ ? bytes_of_all(narrowed) : bytes_of_all(document)), index};
}

}  // namespace trainer
