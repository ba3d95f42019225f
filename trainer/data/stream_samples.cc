#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "trainer/data/text_samples.h"

namespace trainer {
namespace {

class StreamSamples final : public TextSamples {
 public:
  StreamSamples(std::vector<std::shared_ptr<const TokenFile>> files, FilePart part, const SampleShape& shape)
      : files_(std::move(files)), shape_(shape) {
    for (const auto& file : files_) starts_.push_back(starts_.back() + file->size());
    range_ = part.of(starts_.back());
    counts_.samples = std::max<int64_t>(range_.count - 1, 0) / shape.length;
    counts_.tokens = range_.count;
    counts_.scored = counts_.samples * shape.length;
    counts_.streams = 1;
    counts_.short_streams = counts_.samples == 0 && range_.count > 0 ? 1 : 0;
    counts_.left_out = range_.count - (counts_.samples > 0 ? counts_.scored + 1 : 0);
    if (uses_delimiter() && !shape.delimiter) {
      throw InputError(
          fmt::format("{}: it has no index to show data.isolate_documents where documents start; set "
                      "data.delimiter_id to the id that separates them",
                      files_[0]->name()));
    }
  }

  const SampleCounts& counts() const override { return counts_; }

  void read(int64_t sample, TextSample& out) const override {
    out.ids.resize(shape_.length + 1);
    for (const Stretch& part : stretches_of(sample))
      part.file->read(part.offset, std::span(out.ids).subspan(part.place, part.count), shape_.vocab_size);
    find_starts(sample, out);
    out.scored.assign(out.ids.size(), 1);
    out.scored[0] = 0;
    for (const int32_t start : out.starts) out.scored[start] = 0;
  }

  int64_t scored_targets(int64_t sample) const override {
    TextSample found;
    uses_delimiter() ? read(sample, found) : find_starts(sample, found);
    return shape_.length - std::ssize(found.starts);
  }

  std::string name_of(int64_t sample) const override {
    const std::vector<Stretch> parts = stretches_of(sample);
    const Stretch& first = parts.front();
    const Stretch& last = parts.back();
    const std::string end = with_commas(last.offset + last.count - 1);
    if (parts.size() == 1)
      return fmt::format("{}, tokens {} to {}", first.file->name(), with_commas(first.offset), end);
    return fmt::format("{}, token {} to {}, token {}", first.file->name(), with_commas(first.offset),
                       last.file->name(), end);
  }

  int64_t check_ids(int64_t limit) const override {
    const int64_t count = std::min(range_.count, limit);
    for (const Stretch& part : stretches(range_.first, count))
      part.file->check_ids(part.offset, part.count, shape_.vocab_size);
    return count;
  }

 private:
  // The part of a range of the stream that lies in one file.
  struct Stretch {
    const TokenFile* file = nullptr;
    int64_t offset = 0;  // In the file.
    int64_t place = 0;   // In the range.
    int64_t count = 0;
  };

  std::vector<Stretch> stretches(int64_t first, int64_t count) const {
    std::vector<Stretch> parts;
    for (int64_t place = 0; place < count; place += parts.back().count) {
      const auto index = std::ranges::upper_bound(starts_, first + place) - starts_.begin() - 1;
      parts.push_back({files_[index].get(), first + place - starts_[index], place,
                       std::min(count - place, starts_[index + 1] - first - place)});
    }
    return parts;
  }

  std::vector<Stretch> stretches_of(int64_t sample) const {
    return stretches(range_.first + sample * shape_.length, shape_.length + 1);
  }

  // Only token files have delimiters, and those are never joined.
  bool uses_delimiter() const {
    return shape_.isolate && files_[0]->delimiter() != TokenFile::Delimiter::kUnused;
  }

  // It looks at `out.ids` only where a delimiter is used.
  void find_starts(int64_t sample, TextSample& out) const {
    out.starts.clear();
    // An empty document starts where the next one does, and counts only once.
    const auto add = [&](int64_t place) {
      if (place > (out.starts.empty() ? 0 : out.starts.back()))
        out.starts.push_back(static_cast<int32_t>(place));
    };
    if (uses_delimiter()) {
      const int32_t lag = files_[0]->delimiter() == TokenFile::Delimiter::kEnds ? 1 : 0;
      for (int32_t place = 1; place <= shape_.length; ++place) {
        if (out.ids[place - lag] == shape_.delimiter) add(place);
      }
    } else if (shape_.isolate) {
      for (const Stretch& part : stretches_of(sample)) {
        add(part.place);
        const std::optional<MegatronIndex>& index = part.file->index();
        if (!index) continue;
        for (int64_t document = index->document_after(part.offset); document < index->documents();
             ++document) {
          const int64_t distance = index->document_start(document) - part.offset;
          if (distance >= part.count) break;
          add(part.place + distance);
        }
      }
    }
  }

  std::vector<std::shared_ptr<const TokenFile>> files_;
  std::vector<int64_t> starts_{0};  // Of each file in the stream, and then the total.
  FilePart::Range range_;
  SampleShape shape_;
  SampleCounts counts_;
};

}  // namespace

std::unique_ptr<TextSamples> stream_samples(std::vector<std::shared_ptr<const TokenFile>> files,
                                            FilePart part, const SampleShape& shape) {
  return std::make_unique<StreamSamples>(std::move(files), part, shape);
}

}  // namespace trainer
