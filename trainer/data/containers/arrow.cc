// Arrow's IPC streams, which `datasets` writes, and its IPC files.
#include "trainer/data/containers/columnar.h"

namespace trainer {
namespace {

// A stream starts with four bytes of 0xFF and the size of its schema, which is a multiple of 8.
bool has_arrow_magic(std::string_view start) {
  return start.starts_with(std::string_view("ARROW1\0", 7)) ||
         (start.size() > 8 && start.starts_with("\xff\xff\xff\xff") && start[4] % 8 == 0 && start[7] == 0);
}

}  // namespace

Container arrow_container() {
  return {.format = TokenFormat::kArrow,
          .name = "arrow",
          .extensions = {".arrow", ".arrows", ".feather"},
          .has_magic = has_arrow_magic,
          .places = Container::Places::kRows,
          .open = [](const std::string& path, const Columns& columns) {
            return open_columnar(path, columns, arrow_library(path).open_ipc, "Arrow");
          }};
}

}  // namespace trainer
