// Reads Parquet page by page, so that memory grows neither with the file nor with its row groups.
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "trainer/data/arrow/batch_reader.h"

namespace {

constexpr int64_t kReadBytes = int64_t{1} << 18;
constexpr int64_t kBatchBytes = int64_t{1} << 18;
// A dictionary makes rows seem far smaller than they are, so their number has a limit of its own.
constexpr int64_t kMostBatchRows = 512;

struct ParquetReader final : TrainerArrowReader {
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> next() override {
    ARROW_ASSIGN_OR_RAISE(auto batch, batches->Next());
    if (!batch) {
      if (rows_read == rows) return batch;
      return arrow::Status::Invalid("its footer promises ", rows, " rows, but it has ", rows_read);
    }
    ARROW_RETURN_NOT_OK(batch->Validate());
    rows_read += batch->num_rows();
    share_read = static_cast<double>(rows_read) / static_cast<double>(std::max(rows, rows_read + 1));
    return batch;
  }

  std::unique_ptr<parquet::arrow::FileReader> file;
  std::unique_ptr<arrow::RecordBatchReader> batches;
  int64_t rows = 0;
  int64_t rows_read = 0;
};

// A nested column is stored as several leaves, which follow each other.
std::vector<int> leaves_to_read(const parquet::SchemaDescriptor& schema, TrainerArrowColumns columns) {
  std::vector<int> leaves;
  bool is_read = false;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const parquet::schema::Node* column = schema.GetColumnRoot(leaf);
    if (leaf == 0 || column != schema.GetColumnRoot(leaf - 1))
      is_read = columns.is_read(columns.context, column->name().c_str());
    if (is_read) leaves.push_back(leaf);
  }
  return leaves;
}

int64_t rows_in_batch(const parquet::FileMetaData& footer, const std::vector<int>& leaves) {
  double bytes = 1;
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const auto row_group = footer.RowGroup(group);
    for (const int leaf : leaves)
      bytes += std::max(0.0, static_cast<double>(row_group->ColumnChunk(leaf)->total_uncompressed_size()));
  }
  const double rows = kBatchBytes * static_cast<double>(footer.num_rows()) / bytes;
  return static_cast<int64_t>(std::clamp<double>(rows, 1, kMostBatchRows));
}

arrow::Result<TrainerArrowReader*> open_parquet(int descriptor, TrainerArrowColumns columns) {
  parquet::ReaderProperties pages(arrow::system_memory_pool());
  pages.enable_buffered_stream();
  pages.set_buffer_size(kReadBytes);
  pages.set_page_checksum_verification(true);
  ARROW_ASSIGN_OR_RAISE(const auto input, trainer::open_descriptor(descriptor));
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(input, pages));
  const auto footer = builder.raw_reader()->metadata();
  const std::vector<int> leaves = leaves_to_read(*footer->schema(), columns);

  parquet::ArrowReaderProperties values(/*use_threads=*/false);
  values.set_pre_buffer(false);
  values.set_arrow_extensions_enabled(true);
  values.set_batch_size(rows_in_batch(*footer, leaves));
  auto reader = std::make_unique<ParquetReader>();
  reader->rows = footer->num_rows();
  ARROW_RETURN_NOT_OK(
      builder.memory_pool(arrow::system_memory_pool())->properties(values)->Build(&reader->file));
  std::vector<int> groups(footer->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  ARROW_ASSIGN_OR_RAISE(reader->batches, reader->file->GetRecordBatchReader(groups, leaves));
  return reader.release();
}

}  // namespace

TrainerArrowReader* trainer_arrow_open_parquet(int descriptor, TrainerArrowColumns columns,
                                               TrainerArrowCaller caller) {
  return trainer::guarded<TrainerArrowReader*>(caller, nullptr,
                                               [&] { return open_parquet(descriptor, columns); });
}
