#include "trainer/data/megatron_writer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "trainer/data/megatron_index.h"
#include "trainer/data/packed_array.h"

namespace trainer {

MegatronWriter::MegatronWriter(std::filesystem::path folder, int64_t vocab_size)
    : folder_(std::move(folder)),
      narrow_(vocab_size < 65500),  // As Megatron chooses.
      bin_(folder_ / "tokens.bin"),
      lengths_(folder_ / "lengths") {}

void MegatronWriter::append(std::span<const int32_t> ids) {
  if (std::ssize(ids) > std::numeric_limits<int32_t>::max() - length_) {
    end_sequence();
    continuations_.push_back(sequences_);
  }
  if (narrow_) narrowed_.assign(ids.begin(), ids.end());
  bin_.write(narrow_ ? bytes_of_all(narrowed_) : bytes_of_all(ids));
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
  const auto write = [&](auto value) { index.write(bytes_of_value(value)); };
  index.write(kMegatronMagic);
  write(uint64_t{1});
  write(static_cast<uint8_t>(narrow_ ? 8 : 4));
  write(sequences_);
  write(documents() + 1);
  for (int64_t i = 0; i < sequences_; ++i) write(value_at<int32_t>(lengths.bytes(), i));
  for (int64_t i = 0, offset = 0; i < sequences_; ++i) {
    write(offset);
    offset += int64_t{value_at<int32_t>(lengths.bytes(), i)} * (narrow_ ? 2 : 4);
  }
  for (int64_t i = 0; i <= sequences_; ++i) {
    if (!std::ranges::binary_search(continuations_, i)) write(i);
  }
  index.commit();
  std::filesystem::remove(folder_ / "lengths");
}

}  // namespace trainer
