// Reads the rows of Parquet and Arrow files, which the library gives as batches of columns.
#pragma once

#include <memory>
#include <string>

#include "trainer/data/containers/arrow_library.h"
#include "trainer/data/containers/container.h"

namespace trainer {

// `open` is the library's function for the format that `description` names.
std::unique_ptr<RowReader> open_columnar(const std::string& path, const Columns& columns,
                                         decltype(ArrowLibrary::open_parquet) open, std::string description);

}  // namespace trainer
