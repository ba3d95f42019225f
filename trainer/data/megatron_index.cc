#include "trainer/data/megatron_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/text.h"
#include "trainer/data/packed_array.h"

namespace trainer {
namespace {

constexpr size_t kHeaderBytes = 34;
constexpr int64_t kCheckedAtStart = 1 << 14;
// By Megatron's number for each. The others are not whole numbers.
constexpr std::array<IdType, 9> kTypes = {
    {{0}, {1, false}, {1, true}, {2, true}, {4, true}, {8, true}, {0}, {0}, {2, false}}};

}  // namespace

MegatronIndex::MegatronIndex(std::string path, int64_t bin_bytes)
    : path_(std::move(path)), file_(path_), bin_bytes_(bin_bytes) {
  const std::string_view bytes = file_.bytes();
  if (bytes.size() < kHeaderBytes)
    refuse(fmt::format("it has {} bytes, and the header takes {}", bytes.size(), kHeaderBytes));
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
  if (std::max(sequences, boundaries) > bytes.size() || boundaries == 0 ||
      (bytes.size() != expected && bytes.size() != expected + sequences)) {
    refuse(fmt::format(
        "its header promises {} sequences and {} document boundaries, which do not make its {} bytes",
        sequences, boundaries, with_commas(std::ssize(bytes))));
  }
  sequences_ = static_cast<int64_t>(sequences);
  documents_ = static_cast<int64_t>(boundaries) - 1;
  lengths_ = bytes.substr(kHeaderBytes);
  offsets_ = lengths_.substr(4 * sequences);
  boundaries_ = offsets_.substr(8 * sequences);

  if (first_sequence(0) != 0 || first_sequence(documents_) != sequences_ || sequence_start(0) != 0) {
    refuse("its documents do not cover its .bin from start to end");
  }
  if (sequences_ > 0) sequence_start(sequences_ - 1);
  for (int64_t i = 0; i < std::min(sequences_, kCheckedAtStart); ++i) sequence_start(i);
  for (int64_t i = 0; i < std::min(documents_, kCheckedAtStart); ++i) first_sequence(i);
}

void MegatronIndex::refuse(const std::string& cause) const {
  throw InputError(fmt::format(
      "{}: not a sound Megatron index: {}; copy it and its .bin again, or make them anew", path_, cause));
}

int64_t MegatronIndex::sequence_start(int64_t sequence) const {
  if (sequence == sequences_) return ceil_div(bin_bytes_, type_.width);
  const auto start = value_at<int64_t>(offsets_, sequence);
  const int64_t length = value_at<int32_t>(lengths_, sequence);
  const bool is_last = sequence + 1 == sequences_;
  const int64_t end = is_last ? bin_bytes_ : value_at<int64_t>(offsets_, sequence + 1);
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
  const auto first = value_at<int64_t>(boundaries_, document);
  if (first < 0 ||
      first > (document == documents_ ? sequences_
                                      : std::min(sequences_, value_at<int64_t>(boundaries_, document + 1)))) {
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
