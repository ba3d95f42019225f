// Splits CSV one row at a time. Arrow's reader of whole tables wants the same number of cells in every row,
// and cannot tell at which line a row starts.
#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>

#include "trainer/data/arrow/batch_reader.h"

int64_t trainer_arrow_split_row(const char* text, int64_t size, char separator, bool has_quoting,
                                TrainerArrowCells cells, TrainerArrowCaller caller) {
  return trainer::guarded<int64_t>(caller, -1, [&]() -> arrow::Result<int64_t> {
    arrow::csv::ParseOptions options;
    options.delimiter = separator;
    options.quoting = has_quoting;
    options.newlines_in_values = true;
    options.ignore_empty_lines = false;
    arrow::csv::BlockParser parser(arrow::system_memory_pool(), options, /*num_cols=*/-1, /*first_row=*/-1,
                                   /*max_num_rows=*/1);
    uint32_t taken = 0;
    const arrow::Status status = parser.Parse(std::string_view(text, size), &taken);
    // Arrow calls text invalid if its first row does not end.
    if (parser.num_rows() == 0 && (status.ok() || status.IsInvalid())) return 0;
    ARROW_RETURN_NOT_OK(status);
    ARROW_RETURN_NOT_OK(parser.VisitLastRow([&](const uint8_t* cell, uint32_t cell_size, bool was_quoted) {
      cells.take(cells.context, reinterpret_cast<const char*>(cell), cell_size, was_quoted);
      return arrow::Status::OK();
    }));
    return taken;
  });
}
