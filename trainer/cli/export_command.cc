#include <fmt/format.h>

#include <filesystem>

#include "trainer/checkpoint/hugging_face.h"
#include "trainer/cli/commands.h"
#include "trainer/report/console.h"

namespace trainer {

int ExportCommand::run() const {
  namespace fs = std::filesystem;
  if (fs::exists(folder) && !fs::is_directory(folder)) {
    throw InputError(fmt::format("{} is a file; name a folder", folder));
  }
  if (fs::exists(folder) && !fs::is_empty(folder) && !force) {
    throw InputError(
        fmt::format("{} is not empty; name another folder, or pass --force to write into it", folder));
  }
  const StoredModel model = open_model(source);
  const DType stored = dtype.value_or(model.precision);
  export_hugging_face(model, folder, stored);
  say(fmt::format("exported {}{} to {} in {}", model.step ? fmt::format("step {} of ", *model.step) : "",
                  source, folder, name_of(stored)));
  return 0;
}

}  // namespace trainer
