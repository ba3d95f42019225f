#include "trainer/data/containers/columnar.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "core/file.h"
#include "core/utf8.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/containers/arrow_values.h"

namespace trainer {
namespace {

// The library seeks in a file, so a pipe or a compressed file is first unpacked into a file that has no name.
FileDescriptor open_seekable(const std::string& path) {
  if (std::filesystem::is_regular_file(path)) {
    FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 4> start{};
    if (!file.valid() || ::pread(file.get(), start.data(), start.size(), 0) < 0)
      throw InputError(fmt::format("{}: cannot read: {}", path, system_error_text()));
    if (!is_compressed({start.data(), start.size()})) return file;
  }
  std::string name = std::filesystem::temp_directory_path() / "trainer-unpacked-XXXXXX";
  FileDescriptor copy(::mkostemp(name.data(), O_CLOEXEC));
  if (!copy.valid()) {
    throw InputError(fmt::format("{}: cannot unpack it into {}: {}; set TMPDIR to another folder", path, name,
                                 system_error_text()));
  }
  OutputFile out(name);
  std::filesystem::remove(name);
  ByteStream stream(path);
  std::string block;
  for (bool more = true; more; out.write(block)) more = stream.append_to(block.erase(), kChunkBytes);
  return copy;
}

// The slices of a batch share it.
struct Batch : Immovable {
  ~Batch() override {
    if (data.schema.release != nullptr) data.schema.release(&data.schema);
    if (data.rows.release != nullptr) data.rows.release(&data.rows);
  }

  TrainerArrowBatch data{};
  std::unique_ptr<ArrowType> type;
  int64_t rows_before = 0;
};

struct Slice final : Rows {
  size_t size() const override { return count; }
  int64_t place(size_t row) const override {
    return batch->rows_before + first + static_cast<int64_t>(row) + 1;
  }
  void read(size_t row, Json& out) const override {
    read_arrow_row(*batch->type, batch->data.rows, first + static_cast<int64_t>(row), out);
  }

  std::shared_ptr<const Batch> batch;
  int64_t first = 0;
  int64_t count = 0;
};

class ColumnarReader final : public RowReader {
 public:
  ColumnarReader(const std::string& path, Columns columns, decltype(ArrowLibrary::open_parquet) open,
                 std::string description)
      : path_(path),
        description_(std::move(description)),
        columns_(std::move(columns)),
        library_(arrow_library(path)),
        reader_(nullptr, library_.close) {
    const auto is_read = [](void* context, const char* name) {
      auto& self = *static_cast<ColumnarReader*>(context);
      return self.columns_.is_read(self.names_.emplace_back(name));
    };
    std::string cause;
    reader_.reset(open(open_seekable(path).get(), {this, is_read}, keeping_cause_in(cause)));
    if (!reader_) refuse(path, cause);
    if (!columns_.make_a_record(names_))
      throw InputError(fmt::format("{}: {}", path, columns_.why_no_record(names_)));
    std::set<std::string_view> seen;
    for (const std::string& name : names_) {
      if (columns_.is_read(name) && !seen.insert(name).second)
        throw InputError(fmt::format("{}: two columns are called {}; rename one", path, excerpt(name)));
    }
    if (std::filesystem::is_regular_file(path)) size_ = static_cast<double>(std::filesystem::file_size(path));
  }

  int64_t position() const override { return static_cast<int64_t>(size_ * batch_->data.share_read); }
  std::string description() const override { return description_; }

  std::unique_ptr<Rows> next() override {
    while (taken_ == batch_->data.rows.length) {
      if (!read_batch()) return nullptr;
    }
    constexpr int64_t kMostRows = 4096;
    const int64_t rows = batch_->data.rows.length;
    const int64_t row_bytes = std::max<int64_t>(batch_->data.bytes / rows, 1);
    // Up to twice the usual size is allowed, so that a batch of about that size stays whole.
    const int64_t most = std::clamp<int64_t>(2 * int64_t{kChunkBytes} / row_bytes, 1, kMostRows);
    auto slice = std::make_unique<Slice>();
    slice->batch = batch_;
    slice->first = taken_;
    slice->count = std::min(most, rows - taken_);
    taken_ += slice->count;
    return slice;
  }

 private:
  // The library's message may quote damaged bytes, and may run over several lines.
  [[noreturn]] void refuse(const std::string& place, std::string cause) const {
    cause.resize(std::min({cause.size(), cause.find('\n'), size_t{200}}));
    throw InputError(
        fmt::format("{}: it cannot be read as {} ({}); if it is cut short or damaged, copy it again", place,
                    description_, take_valid_utf8(cause, true)));
  }

  bool read_batch() {
    auto batch = std::make_shared<Batch>();
    batch->rows_before = batch_->rows_before + batch_->data.rows.length;
    std::string cause;
    const int result = library_.next(reader_.get(), &batch->data, keeping_cause_in(cause));
    if (result < 0) refuse(fmt::format("{}: row {} or later", path_, batch->rows_before + 1), cause);
    if (result == 0) return false;
    try {
      batch->type = std::make_unique<ArrowType>(batch->data.schema);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", path_, error.what()));
    }
    batch_ = std::move(batch);
    taken_ = 0;
    return true;
  }

  std::string path_;
  std::string description_;
  Columns columns_;
  const ArrowLibrary& library_;
  std::unique_ptr<TrainerArrowReader, decltype(ArrowLibrary::close)> reader_;
  std::vector<std::string> names_;
  double size_ = 0;
  std::shared_ptr<const Batch> batch_ = std::make_shared<Batch>();
  int64_t taken_ = 0;  // This many rows of the batch have been handed on.
};

}  // namespace

std::unique_ptr<RowReader> open_columnar(const std::string& path, const Columns& columns,
                                         decltype(ArrowLibrary::open_parquet) open, std::string description) {
  return std::make_unique<ColumnarReader>(path, columns, open, std::move(description));
}

}  // namespace trainer
