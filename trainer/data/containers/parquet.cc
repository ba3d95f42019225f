// Parquet, with nested columns.
#include "trainer/data/containers/columnar.h"

namespace trainer {

Container parquet_container() {
  return {.format = TokenFormat::kParquet,
          .name = "parquet",
          .extensions = {".parquet"},
          .has_magic = [](std::string_view start) { return start.starts_with("PAR1\x15"); },
          .places = Container::Places::kRows,
          .open =
              [](const std::string& path, const Columns& columns) {
                return open_columnar(path, columns, arrow_library(path).open_parquet, "Parquet");
              }};
}

}  // namespace trainer
