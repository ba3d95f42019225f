// Loads libtrainer_arrow.so, through which Parquet, Arrow and CSV are read.
#pragma once

#include <string>

#include "trainer/data/arrow/api.h"

namespace trainer {

struct ArrowLibrary {
  decltype(&trainer_arrow_open_parquet) open_parquet = nullptr;
  decltype(&trainer_arrow_open_ipc) open_ipc = nullptr;
  decltype(&trainer_arrow_next) next = nullptr;
  decltype(&trainer_arrow_close) close = nullptr;
  decltype(&trainer_arrow_split_row) split_row = nullptr;
};

// Loads the library at the first call. The error for a missing one names `path`, the file that needs it.
const ArrowLibrary& arrow_library(const std::string& path);

// Returns a caller that keeps the cause of a failure in `cause`.
TrainerArrowCaller keeping_cause_in(std::string& cause);

}  // namespace trainer
