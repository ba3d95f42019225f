#include "trainer/data/arrow/batch_reader.h"

#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/util/byte_size.h>
#include <fcntl.h>

namespace trainer {

arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> open_descriptor(int descriptor) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return arrow::Status::IOError("too many files are open");
  return arrow::io::ReadableFile::Open(copy, arrow::system_memory_pool());
}

}  // namespace trainer

int trainer_arrow_next(TrainerArrowReader* reader, TrainerArrowBatch* batch, TrainerArrowCaller caller) {
  return trainer::guarded(caller, -1, [&]() -> arrow::Result<int> {
    ARROW_ASSIGN_OR_RAISE(const auto rows, reader->next());
    if (!rows) return 0;
    ARROW_RETURN_NOT_OK(arrow::ExportRecordBatch(*rows, &batch->rows, &batch->schema));
    batch->bytes = arrow::util::TotalBufferSize(*rows);
    batch->share_read = reader->share_read;
    return 1;
  });
}

void trainer_arrow_close(TrainerArrowReader* reader) { delete reader; }
