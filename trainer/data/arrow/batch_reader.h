// What the files of libtrainer_arrow.so share.
#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <exception>
#include <memory>

#include "trainer/data/arrow/api.h"

struct TrainerArrowReader {
  TrainerArrowReader() = default;
  TrainerArrowReader(const TrainerArrowReader&) = delete;
  TrainerArrowReader& operator=(const TrainerArrowReader&) = delete;
  virtual ~TrainerArrowReader() = default;

  // Returns a batch that has been validated, or null at the end of the file.
  virtual arrow::Result<std::shared_ptr<arrow::RecordBatch>> next() = 0;

  double share_read = 0;
};

namespace trainer {

// Returns the value of `work`, or tells the caller why there is none and returns `failure`.
template <typename Value, typename Work>
Value guarded(TrainerArrowCaller caller, Value failure, const Work& work) {
  try {
    arrow::Result<Value> result = work();
    if (result.ok()) return *result;
    caller.fail(caller.context, result.status().message().c_str());
  } catch (const std::exception& error) {
    caller.fail(caller.context, error.what());
  }
  return failure;
}

// The file is read and not mapped, since a mapped file that shrinks kills the process.
arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> open_descriptor(int descriptor);

}  // namespace trainer
