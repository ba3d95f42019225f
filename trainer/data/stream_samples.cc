#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "trainer/data/text_samples.h"

namespace trainer {
namespace {

class StreamSamples final : public TextSamples {
 public:
  StreamSamples(const OpenFile& file, FilePart part, const SampleShape& shape)
      : file_(file.tokens), range_(part.of(file_->size())), shape_(shape) {
    counts_.samples = std::max<int64_t>(range_.count - 1, 0) / shape.length;
    counts_.tokens = range_.count;
    counts_.scored = counts_.samples * shape.length;
    counts_.bad = part.is_tail ? 0 : file.bad_records;
    if (uses_delimiter() && !shape.delimiter) {
      throw InputError(
          fmt::format("{}: it has no index to show data.isolate_documents where documents start; set "
                      "data.delimiter_id to the id that separates them",
                      file_->name()));
    }
  }

  const SampleCounts& counts() const override { return counts_; }

  void read(int64_t sample, TextSample& out) const override {
    out.ids.resize(shape_.length + 1);
    file_->read(offset_of(sample), out.ids, shape_.vocab_size);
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
    return fmt::format("{}, tokens {} to {}", file_->name(), with_commas(offset_of(sample)),
                       with_commas(offset_of(sample) + shape_.length));
  }

  int64_t check_ids(int64_t limit) const override {
    const int64_t count = std::min(range_.count, limit);
    file_->check_ids(range_.first, count, shape_.vocab_size);
    return count;
  }

 private:
  int64_t offset_of(int64_t sample) const { return range_.first + sample * shape_.length; }
  bool uses_delimiter() const {
    return shape_.isolate && file_->delimiter() != TokenFile::Delimiter::kUnused;
  }

  // It looks at `out.ids` only where a delimiter is used.
  void find_starts(int64_t sample, TextSample& out) const {
    out.starts.clear();
    if (uses_delimiter()) {
      const int32_t lag = file_->delimiter() == TokenFile::Delimiter::kEnds ? 1 : 0;
      for (int32_t place = 1; place <= shape_.length; ++place) {
        if (out.ids[place - lag] == shape_.delimiter) out.starts.push_back(place);
      }
    } else if (shape_.isolate && file_->index()) {
      const MegatronIndex& index = *file_->index();
      const int64_t offset = offset_of(sample);
      for (int64_t document = index.document_after(offset); document < index.documents(); ++document) {
        const int64_t place = index.document_start(document) - offset;
        if (place > shape_.length) break;
        // An empty document starts where the next one does.
        if (place > (out.starts.empty() ? 0 : out.starts.back()))
          out.starts.push_back(static_cast<int32_t>(place));
      }
    }
  }

  std::shared_ptr<const TokenFile> file_;
  FilePart::Range range_;
  SampleShape shape_;
  SampleCounts counts_;
};

}  // namespace

std::unique_ptr<TextSamples> stream_samples(const OpenFile& file, FilePart part, const SampleShape& shape) {
  return std::make_unique<StreamSamples>(file, part, shape);
}

}  // namespace trainer
