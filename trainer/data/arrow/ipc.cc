// Reads Arrow's two IPC formats: the stream, which `datasets` writes, and the file, which is also called
// Feather.
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <string_view>
#include <vector>

#include "trainer/data/arrow/batch_reader.h"

namespace {

struct IpcReader final : TrainerArrowReader {
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> next() override {
    std::shared_ptr<arrow::RecordBatch> batch;
    if (stream) {
      ARROW_ASSIGN_OR_RAISE(batch, stream->Next());
      ARROW_ASSIGN_OR_RAISE(const int64_t position, input->Tell());
      share_read = static_cast<double>(position) / static_cast<double>(size);
    } else if (batches_read < file->num_record_batches()) {
      ARROW_ASSIGN_OR_RAISE(batch, file->ReadRecordBatch(batches_read++));
      share_read = static_cast<double>(batches_read) / file->num_record_batches();
    }
    if (!batch) return batch;
    ARROW_ASSIGN_OR_RAISE(batch, batch->SelectColumns(columns));
    // Offsets and indices come straight from the file, so each of them is checked.
    ARROW_RETURN_NOT_OK(batch->ValidateFull());
    return batch;
  }

  std::shared_ptr<arrow::io::RandomAccessFile> input;
  int64_t size = 0;
  std::shared_ptr<arrow::RecordBatchReader> stream;  // Either this or `file` is set.
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file;
  int batches_read = 0;
  std::vector<int> columns;
};

arrow::Result<TrainerArrowReader*> open_ipc(int descriptor, TrainerArrowColumns columns) {
  constexpr std::string_view kFileMagic = "ARROW1";
  auto reader = std::make_unique<IpcReader>();
  ARROW_ASSIGN_OR_RAISE(reader->input, trainer::open_descriptor(descriptor));
  ARROW_ASSIGN_OR_RAISE(reader->size, reader->input->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto start, reader->input->ReadAt(0, kFileMagic.size()));
  ARROW_RETURN_NOT_OK(reader->input->Seek(0));
  arrow::ipc::IpcReadOptions options;
  options.memory_pool = arrow::system_memory_pool();
  options.use_threads = false;
  if (start->ToString() == kFileMagic) {
    ARROW_ASSIGN_OR_RAISE(reader->file, arrow::ipc::RecordBatchFileReader::Open(reader->input, options));
  } else {
    ARROW_ASSIGN_OR_RAISE(reader->stream, arrow::ipc::RecordBatchStreamReader::Open(reader->input, options));
  }
  const auto schema = reader->file ? reader->file->schema() : reader->stream->schema();
  for (int column = 0; column < schema->num_fields(); ++column) {
    if (columns.is_read(columns.context, schema->field(column)->name().c_str()))
      reader->columns.push_back(column);
  }
  return reader.release();
}

}  // namespace

TrainerArrowReader* trainer_arrow_open_ipc(int descriptor, TrainerArrowColumns columns,
                                           TrainerArrowCaller caller) {
  return trainer::guarded<TrainerArrowReader*>(caller, nullptr,
                                               [&] { return open_ipc(descriptor, columns); });
}
