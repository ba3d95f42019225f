#include "trainer/data/megatron_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/text.h"
#include "trainer/data/packed_array.h"

namespace trainer {
namespace {

constexpr int64_t kHeaderBytes = 34;
constexpr int64_t kCheckedAtStart = 1 << 14;
// The table is indexed by Megatron's dtype code. A width of 0 marks a code that is not an integer type.
constexpr std::array<IdType, 9> kTypes = {
    {{0}, {1, false}, {1, true}, {2, true}, {4, true}, {8, true}, {0}, {0}, {2, false}}};

}  // namespace

MegatronIndex::MegatronIndex(std::shared_ptr<const DataFile> file, int64_t bin_bytes)
    : file_(std::move(file)), bin_bytes_(bin_bytes) {
  if (file_->size() < kHeaderBytes)
    refuse(fmt::format("it has {} bytes, and the header takes {}", file_->size(), kHeaderBytes));
  const auto size = static_cast<uint64_t>(file_->size());
  const std::string header = file_->read(0, kHeaderBytes);
  const std::string_view bytes = header;
  if (!bytes.starts_with(kMegatronMagic)) refuse("it does not start with MMIDIDX");
  const auto version = value_at<uint64_t>(bytes.substr(9), 0);
  const auto type = value_at<uint8_t>(bytes.substr(17), 0);
  const auto sequences = value_at<uint64_t>(bytes.substr(18), 0);
  const auto boundaries = value_at<uint64_t>(bytes.substr(18), 1);
  if (version != 1) refuse(fmt::format("its version is {}, and only 1 is known", version));
  if (type >= kTypes.size() || kTypes.at(type).width == 0)
    refuse(fmt::format("its type, {}, is not one of whole numbers", type));
  type_ = kTypes.at(type);

  // One byte for each sequence's mode may follow.
  const uint64_t expected = kHeaderBytes + 12 * sequences + 8 * boundaries;
  if (std::max(sequences, boundaries) > size || boundaries == 0 ||
      (size != expected && size != expected + sequences)) {
    refuse(fmt::format(
        "its header promises {} sequences and {} document boundaries, which do not make its {} bytes",
        sequences, boundaries, with_commas(file_->size())));
  }
  sequences_ = static_cast<int64_t>(sequences);
  documents_ = static_cast<int64_t>(boundaries) - 1;

  if (first_sequence(0) != 0 || first_sequence(documents_) != sequences_ || sequence_start(0) != 0) {
    refuse("its documents do not cover its .bin from start to end");
  }
  if (sequences_ > 0) sequence_start(sequences_ - 1);
  for (int64_t i = 0; i < std::min(sequences_, kCheckedAtStart); ++i) sequence_start(i);
  for (int64_t i = 0; i < std::min(documents_, kCheckedAtStart); ++i) first_sequence(i);
}

void MegatronIndex::refuse(const std::string& cause) const {
  throw InputError(
      fmt::format("{}: not a sound Megatron index: {}; copy it and its .bin again, or make them anew",
                  file_->path(), cause));
}

int64_t MegatronIndex::stored_length(int64_t sequence) const {
  return file_->value_at_byte<int32_t>(kHeaderBytes + 4 * sequence);
}

int64_t MegatronIndex::stored_offset(int64_t sequence) const {
  return file_->value_at_byte<int64_t>(kHeaderBytes + 4 * sequences_ + 8 * sequence);
}

int64_t MegatronIndex::stored_boundary(int64_t document) const {
  return file_->value_at_byte<int64_t>(kHeaderBytes + 12 * sequences_ + 8 * document);
}

int64_t MegatronIndex::sequence_start(int64_t sequence) const {
  if (sequence == sequences_) return ceil_div(bin_bytes_, type_.width);
  const int64_t start = stored_offset(sequence);
  const int64_t length = stored_length(sequence);
  const bool is_last = sequence + 1 == sequences_;
  const int64_t end = is_last ? bin_bytes_ : stored_offset(sequence + 1);
  if (start < 0 || length < 0 || start % type_.width != 0 || start > end || end > bin_bytes_ ||
      end - start != length * type_.width) {
    refuse(fmt::format("sequence {} has {} tokens from byte {}, but {}", with_commas(sequence),
                       with_commas(length), with_commas(start),
                       is_last || end > bin_bytes_
                           ? fmt::format("the .bin has {} bytes", with_commas(bin_bytes_))
                           : fmt::format("the next starts at byte {}", with_commas(end))));
  }
  return start / type_.width;
}

int64_t MegatronIndex::first_sequence(int64_t document) const {
  const int64_t first = stored_boundary(document);
  if (first < 0 ||
      first > (document == documents_ ? sequences_ : std::min(sequences_, stored_boundary(document + 1)))) {
    refuse(fmt::format("document {} starts at sequence {}, which is out of order", with_commas(document),
                       with_commas(first)));
  }
  return first;
}

int64_t MegatronIndex::document_start(int64_t document) const {
  return sequence_start(first_sequence(document));
}

int64_t MegatronIndex::document_after(int64_t offset) const {
  const auto all = std::views::iota(int64_t{0}, documents_);
  return static_cast<int64_t>(std::ranges::partition_point(
                                  all, [&](int64_t document) { return document_start(document) <= offset; }) -
                              all.begin());
}

}  // namespace trainer
