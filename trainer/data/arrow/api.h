// The C interface of libtrainer_arrow.so. Arrow brings over a hundred libraries with it, so the program does
// not link it. Rows cross the interface without a copy, in Arrow's C data format.
#pragma once

#include <arrow/c/abi.h>

#include <cstdint>

extern "C" {

struct TrainerArrowReader;

// A call that fails gives its cause to `fail` and returns null or -1. No call throws.
struct TrainerArrowCaller {
  void* context;
  void (*fail)(void* context, const char* cause);
};

// The reader asks once about each of a file's columns, in order, and leaves out those that are not read.
struct TrainerArrowColumns {
  void* context;
  bool (*is_read)(void* context, const char* name);
};

// The caller releases `schema` and `rows`, which may outlive the reader.
struct TrainerArrowBatch {
  ArrowSchema schema;
  ArrowArray rows;
  int64_t bytes;      // The batch takes this much memory.
  double share_read;  // This share of the file, from 0 to 1, has been read.
};

struct TrainerArrowCells {
  void* context;
  void (*take)(void* context, const char* text, int64_t size, bool was_quoted);
};

// These two read a regular file through a copy of its descriptor. The second takes an IPC stream or an IPC
// file.
TrainerArrowReader* trainer_arrow_open_parquet(int descriptor, TrainerArrowColumns columns,
                                               TrainerArrowCaller caller);
TrainerArrowReader* trainer_arrow_open_ipc(int descriptor, TrainerArrowColumns columns,
                                           TrainerArrowCaller caller);
// Returns 1 if it has filled `batch`, and 0 at the end of the file.
int trainer_arrow_next(TrainerArrowReader* reader, TrainerArrowBatch* batch, TrainerArrowCaller caller);
void trainer_arrow_close(TrainerArrowReader* reader);

// Splits the first row of CSV text. Returns the row's size with its line end, or 0 if the text ends within
// it.
int64_t trainer_arrow_split_row(const char* text, int64_t size, char separator, bool has_quoting,
                                TrainerArrowCells cells, TrainerArrowCaller caller);
}
