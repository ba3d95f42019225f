#include "trainer/checkpoint/stored_model.h"

#include <fmt/format.h>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/hugging_face.h"

namespace trainer {

StoredModel open_model(const std::filesystem::path& source, Pick /*pick*/) {
  if (!std::filesystem::is_directory(source)) {
    throw InputError(fmt::format("{}: no such folder; expected a Hugging Face model, a run or a checkpoint",
                                 source.string()));
  }
  if (Checkpoint::is_at(source)) {
    const Checkpoint checkpoint(source);
    checkpoint.verify();
    return checkpoint.model();
  }
  if (const auto newest = newest_checkpoint(source)) return newest->model();
  if (std::filesystem::exists(source / "config.json")) return import_hugging_face(source);
  throw InputError(fmt::format("{}: holds no checkpoint, and no Hugging Face config.json", source.string()));
}

}  // namespace trainer
