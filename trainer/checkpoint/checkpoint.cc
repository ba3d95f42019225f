#include "trainer/checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <functional>
#include <map>
#include <utility>

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifestName = "manifest.json";
constexpr std::string_view kStepPrefix = "step-";

fs::path checkpoints_of(const fs::path& run) { return run / "checkpoints"; }

// Weights go by their logical name, and optimizer state by that name after its own:
// "exp_avg/final_norm.weight".
std::string stored_name(const std::string& kind, const Parameter& parameter) {
  return kind == kWeights ? parameter.name : kind + "/" + parameter.name;
}

std::map<int64_t, fs::path, std::greater<>> committed_newest_first(const fs::path& run) {
  std::map<int64_t, fs::path, std::greater<>> folders;
  if (!fs::is_directory(checkpoints_of(run))) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints_of(run))) {
    const std::string name = entry.path().filename().string();
    const size_t digits = name.size() - kStepPrefix.size();
    if (name.starts_with(kStepPrefix) && digits >= 8 && digits <= 18 &&
        name.find_first_not_of("0123456789", kStepPrefix.size()) == std::string::npos) {
      folders[std::stoll(name.substr(kStepPrefix.size()))] = entry.path();
    }
  }
  return folders;
}

FileDigest write_state(const fs::path& file, const std::vector<std::string>& kinds, LogicalState& state) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const std::string& kind : kinds) {
    for (const Parameter& parameter : state.table().parameters()) {
      entries.push_back({stored_name(kind, parameter), parameter.shape});
    }
  }
  SafetensorsWriter writer(file, entries, DType::kF32);
  for (const std::string& kind : kinds) {
    for (const Parameter& parameter : state.table().parameters()) {
      std::vector<float> values(parameter.size());
      const int64_t offset = state.offset_of(parameter);
      state.read({.kind = kind, .offset = offset}, 0, host_tensor(values.data(), parameter.size()));
      writer.append(values);
    }
  }
  return writer.commit();
}

}  // namespace

bool Checkpoint::is_at(const fs::path& folder) { return fs::exists(folder / kManifestName); }

Checkpoint::Checkpoint(fs::path folder)
    : folder_(std::move(folder)),
      manifest_(read_manifest(folder_ / kManifestName)),
      tensors_(std::make_shared<TensorFiles>()) {
  for (const FileDigest& file : manifest_.files) tensors_->add(folder_ / file.name);
}

void Checkpoint::verify() const {
  for (const FileDigest& file : manifest_.files) {
    if (digest_of(folder_ / file.name) != file) {
      throw InputError(fmt::format("{}: its checksum does not match the manifest, so it is damaged",
                                   (folder_ / file.name).string()));
    }
  }
}

StoredModel Checkpoint::model() const {
  return {manifest_.model, manifest_.precision, manifest_.tokenizer, manifest_.progress.step,
          source(kWeights)};
}

void Checkpoint::restore(LogicalState& state) const {
  for (const std::string& kind : state.kinds()) state.load(kind, source(kind));
}

TensorSource Checkpoint::source(const std::string& kind) const {
  return [kind, tensors = tensors_](const Parameter& parameter, int64_t first, std::span<float> values) {
    tensors->at(stored_name(kind, parameter), parameter.shape).read(first, values);
  };
}

bool has_checkpoints(const fs::path& run) { return !committed_newest_first(run).empty(); }

std::optional<Checkpoint> newest_checkpoint(const fs::path& run) {
  std::string damage;
  for (const auto& [step, folder] : committed_newest_first(run)) {
    try {
      Checkpoint checkpoint(folder);
      checkpoint.verify();
      if (!damage.empty()) fmt::print(stderr, "warning: passing over damaged checkpoints:{}\n", damage);
      return checkpoint;
    } catch (const NewerFormatError&) {
      throw;
    } catch (const InputError& error) {
      damage += fmt::format("\n  {}", error.what());
    }
  }
  if (damage.empty()) return std::nullopt;
  throw InputError(fmt::format("{}: every checkpoint is damaged; restore one, or train anew with --fresh:{}",
                               run.string(), damage));
}

fs::path save_checkpoint(const fs::path& run, Manifest manifest, LogicalState& state, int64_t keep) {
  const int64_t step = manifest.progress.step;
  fs::path folder = checkpoints_of(run) / fmt::format("{}{:08}", kStepPrefix, step);
  const fs::path partial = checkpoints_of(run) / "partial";
  fs::remove_all(partial);
  fs::create_directories(partial);

  std::vector<std::string> moments = state.kinds();
  std::erase(moments, kWeights);
  manifest.files = {write_state(partial / "weights.safetensors", {kWeights}, state),
                    write_state(partial / "optimizer.safetensors", moments, state)};
  OutputFile manifest_file(partial / kManifestName);
  manifest_file.write(to_text(manifest));
  manifest_file.commit();

  // The name is taken by a damaged checkpoint, or by one from before batches that were all skipped.
  if (fs::exists(folder)) move_aside(folder);
  rename_durably(partial, folder);

  // Later steps are damaged ones that a resume passed over; they must not push out the good.
  for (const auto& [other_step, other] : committed_newest_first(run)) {
    if (other_step > step || keep-- > 0) continue;
    fs::rename(other, partial);  // So that a kill leaves no half-deleted checkpoint.
    fs::remove_all(partial);
  }
  return folder;
}

void record_val_losses(const fs::path& folder, const std::map<std::string, double>& losses) {
  Manifest manifest = read_manifest(folder / kManifestName);
  manifest.progress.val_losses = losses;
  replace_file(folder / kManifestName, to_text(manifest));
}

}  // namespace trainer
