#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "core/hash.h"
#include "core/io/atomic_folder.h"
#include "trainer/data/buffered_output.h"
#include "trainer/data/packed_array.h"
#include "trainer/data/text_samples.h"

namespace trainer {
namespace {

// The records from `first` to `last`, but for those with nothing to score.
struct Row {
  int64_t first = 0;
  int64_t last = 0;
  int64_t scored = 0;
};

// What follows the rows in their file.
struct Totals {
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t scored = 0;
  int64_t records = 0;
  int64_t truncated = 0;
  int64_t unscored = 0;
  int64_t unused = 0;
};

class RecordSamples final : public TextSamples {
 public:
  RecordSamples(const OpenFile& file, FilePart part, const SampleShape& shape)
      : file_(file.tokens),
        index_(*file_->index()),
        range_(part.of(index_.documents())),
        shape_(shape),
        records_(file.records) {
    const std::filesystem::path folder =
        records_->folder / fmt::format("{}-{}-{}-{}", shape.pack ? "packed" : "single", shape.length,
                                       range_.first, range_.count);
    make_once(folder, [&](const std::filesystem::path& place) { store_rows(place); }, [] {});
    try {
      rows_ = std::make_shared<const DataFile>(folder / "rows", DataFile::Kind::kCached);
      if (expected_digest(folder) != hash_text(rows_->digest()))
        throw InputError("its checksum does not match");
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("{}: this part of the cache is damaged; delete the folder to have it made again ({})",
                      folder.string(), error.what()));
    }
    const auto totals = rows_->value_at_byte<Totals>(rows_->size() - int64_t{sizeof(Totals)});
    counts_ = {totals.samples, totals.tokens,    totals.scored,
               totals.records, totals.truncated, totals.unscored};
  }

  const SampleCounts& counts() const override { return counts_; }
  DataFiles own_files() const override { return {rows_}; }
  int64_t scored_targets(int64_t sample) const override { return row(sample).scored; }

  void read(int64_t sample, TextSample& out) const override {
    out.ids.clear();
    out.scored.clear();
    out.starts.clear();
    const Row found = row(sample);
    for (int64_t number = found.first; number <= found.last; ++number) {
      const Record record = record_at(number);
      if (record.scored == 0) continue;
      const size_t place = out.ids.size();
      if (shape_.isolate && place > 0) out.starts.push_back(static_cast<int32_t>(place));
      out.ids.resize(place + record.mask.size());
      file_->read(record.offset, std::span(out.ids).subspan(place), shape_.vocab_size);
      out.scored.insert(out.scored.end(), record.mask.begin(), record.mask.end());
    }
    ensure(std::ssize(out.ids) <= shape_.length + 1, "a cached row of records is too long");
  }

  std::string name_of(int64_t sample) const override {
    const auto first = records_->lines->value_at_byte<int64_t>(8 * row(sample).first);
    const auto last = records_->lines->value_at_byte<int64_t>(8 * row(sample).last);
    return fmt::format("{}:{}{}", file_->name(), first, last == first ? "" : fmt::format("-{}", last));
  }

  int64_t check_ids(int64_t limit) const override {
    const int64_t first = index_.document_start(range_.first);
    const int64_t count = std::min(limit, index_.document_start(range_.first + range_.count) - first);
    file_->check_ids(first, count, shape_.vocab_size);
    return count;
  }

 private:
  // As much of a record as a sample can hold.
  struct Record {
    int64_t offset = 0;
    std::string mask;
    int64_t scored = 0;
    bool truncated = false;  // It lost something that would have been scored.
  };

  Row row(int64_t sample) const {
    const Row found = rows_->value_at_byte<Row>(sample * int64_t{sizeof(Row)});
    ensure(found.first >= 0 && found.first <= found.last && found.last < index_.documents(),
           "a cached row of records is damaged");
    return found;
  }

  Record record_at(int64_t number) const {
    const int64_t offset = index_.document_start(number);
    std::string whole(index_.document_start(number + 1) - offset, '\0');
    records_->scored->read_buffered(offset, whole);
    const std::string mask = whole.substr(0, shape_.length + 1);
    return {offset, mask, std::ranges::count(mask, 1), whole.find('\1', mask.size()) != std::string::npos};
  }

  void store_rows(const std::filesystem::path& folder) const {
    BufferedOutput out(folder / "rows");
    write_rows([&](std::string_view bytes) { out.write(bytes); });
    out.commit();
    replace_file(folder / "digest", hash_text(DataFile(folder / "rows", DataFile::Kind::kCached).digest()));
  }

  // Earlier versions stored no digest, so their rows are checked by working them out again.
  std::string expected_digest(const std::filesystem::path& folder) const {
    if (std::filesystem::exists(folder / "digest")) return read_file(folder / "digest");
    std::string rows;
    write_rows([&](std::string_view bytes) { rows += bytes; });
    return hash_text(digest_of_contents(rows));
  }

  void write_rows(const std::function<void(std::string_view)>& write) const {
    Totals counts{.records = range_.count};
    Row open;
    int64_t filled = 0;
    const auto close = [&] {
      if (std::exchange(filled, 0) == 0) return;
      write(bytes_of_value(open));
      ++counts.samples;
    };
    for (int64_t number = range_.first; number < range_.first + range_.count; ++number) {
      const Record record = record_at(number);
      if (record.scored == 0) {
        ++counts.unscored;
        continue;
      }
      if (!shape_.pack || filled + std::ssize(record.mask) > shape_.length + 1) close();
      if (filled == 0) open = {.first = number};
      open.last = number;
      open.scored += record.scored;
      filled += std::ssize(record.mask);
      counts.tokens += std::ssize(record.mask);
      counts.scored += record.scored;
      counts.truncated += record.truncated ? 1 : 0;
    }
    close();
    write(bytes_of_value(counts));
  }

  std::shared_ptr<const TokenFile> file_;
  const MegatronIndex& index_;
  FilePart::Range range_;
  SampleShape shape_;
  std::shared_ptr<const OpenFile::Records> records_;
  std::shared_ptr<const DataFile> rows_;
  SampleCounts counts_;
};

}  // namespace

std::unique_ptr<TextSamples> record_samples(const OpenFile& file, FilePart part, const SampleShape& shape) {
  return std::make_unique<RecordSamples>(file, part, shape);
}

}  // namespace trainer
