#include <fmt/format.h>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/huggingface/hub_models.h"
#include "trainer/huggingface/hugging_face.h"
#include "trainer/huggingface/lora_base.h"

namespace trainer {

StoredModel open_model(const std::filesystem::path& source, Pick pick, Job* job,
                       const std::optional<std::string>& base) {
  if (!std::filesystem::is_directory(source))
    return import_hugging_face(fetch_hub_model(source.string(), ModelFiles::kAll).folder);
  if (const auto found = find_checkpoint(source, job, {pick, Checkpoint::Contents::kModel})) {
    return with_base(found->model(), base, job);
  }
  if (std::filesystem::exists(source / "config.json")) return import_hugging_face(source);
  throw InputError(fmt::format("{}: holds no checkpoint, and no Hugging Face config.json", source.string()));
}

}  // namespace trainer
