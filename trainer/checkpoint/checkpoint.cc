#include "trainer/checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "comm/job/job.h"
#include "trainer/checkpoint/checkpoint_directory.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> candidates(const fs::path& source, const CheckpointQuery& query) {
  if (Checkpoint::is_at(source)) return {source};
  const CheckpointDirectory directory(source);
  std::vector<fs::path> folders;
  for (const auto& [step, folder] : directory.newest_first()) {
    if (step <= query.latest_step) folders.push_back(folder);
  }
  if (folders.empty() || query.pick == Pick::kNewest) return folders;
  folders.clear();
  for (const int64_t step : directory.best_first()) folders.push_back(directory.folder_of(step));
  if (folders.empty()) {
    throw InputError(fmt::format(
        "{}: no checkpoint has a validation loss, so none is the best; leave out --best", source.string()));
  }
  return folders;
}

// Returns the message of the InputError that `action` throws, or "".
std::string damage_in(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    return error.what();
  }
}

// What rank 0 can open and another rank cannot is not damaged, and must not be passed over.
Checkpoint open_as_follower(const fs::path& folder, Checkpoint::Contents contents) {
  std::optional<Checkpoint> checkpoint;
  const std::string problem = damage_in([&] { with_retries([&] { checkpoint.emplace(folder, contents); }); });
  if (!checkpoint) {
    throw InputError(problem + "; rank 0 can read it, so put it on a file system that all ranks share");
  }
  return std::move(*checkpoint);
}

// Returns what is wrong with the checkpoint, or "". Every rank gets the same answer.
std::string open_verified(Job& job, const fs::path& folder, Checkpoint::Contents contents,
                          std::optional<Checkpoint>& checkpoint) {
  std::string damage =
      job.broadcast(job.is_leader() ? damage_in([&] { checkpoint.emplace(folder, contents); }) : "");
  if (!damage.empty()) return damage;
  if (!job.is_leader()) checkpoint = open_as_follower(folder, contents);
  return std::ranges::max(job.all_gather(damage_in([&] { checkpoint->verify(job.rank(), job.size()); })));
}

}  // namespace

bool Checkpoint::is_at(const fs::path& folder) { return fs::exists(folder / kManifestName); }

Checkpoint::Checkpoint(fs::path folder, Contents contents)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_ / kManifestName)), files_(manifest_.files) {
  if (contents == Contents::kModel) {
    std::erase_if(files_, [](const FileDigest& file) { return file.name.starts_with("optimizer"); });
  }
  for (const FileDigest& file : files_) {
    if (file.name.ends_with(".safetensors")) tensors_->add(folder_ / file.name);
  }
}

void Checkpoint::verify(int rank, int ranks) const {
  std::vector<int64_t> bytes_of_rank(ranks);
  for (const FileDigest& file : files_) {
    const auto idlest = std::ranges::min_element(bytes_of_rank);
    *idlest += file.bytes;
    if (idlest - bytes_of_rank.begin() == rank && digest_of(folder_ / file.name) != file) {
      throw InputError(fmt::format("{}: its checksum does not match the manifest, so it is damaged",
                                   (folder_ / file.name).string()));
    }
  }
}

StoredModel Checkpoint::model() const {
  StoredModel model{.spec = manifest_.model,
                    .precision = manifest_.precision,
                    .tokenizer = manifest_.tokenizer,
                    .step = manifest_.progress.step,
                    .weights = source(kWeights),
                    .folder = folder_,
                    .base = manifest_.base};
  for (const FileDigest& file : files_) {
    if (!file.name.ends_with(".safetensors")) model.companions[file.name] = read_file(folder_ / file.name);
  }
  return model;
}

void Checkpoint::restore(StateDict& state) const {
  state.restore({.has = [&](const std::string& kind,
                            const std::string& name) { return tensors_->has(stored_name(kind, name)); },
                 .of = [&](const std::string& kind) { return source(kind); }});
}

TensorSource Checkpoint::source(const std::string& kind) const {
  return [kind, tensors = tensors_](const Parameter& parameter, int64_t first, std::span<float> values) {
    tensors->read(stored_name(kind, parameter.name), parameter.shape, first, values);
  };
}

std::optional<Checkpoint> find_checkpoint(const fs::path& source, Job* job, const CheckpointQuery& query) {
  if (job == nullptr) {
    Job alone(Launch{});
    return find_checkpoint(source, &alone, query);
  }
  const std::vector<fs::path> folders =
      job->is_leader() ? candidates(source, query) : std::vector<fs::path>{};
  std::string damage;
  for (size_t next = 0;; ++next) {
    const fs::path folder = job->broadcast(next < folders.size() ? folders[next].string() : "");
    if (folder.empty()) break;
    std::optional<Checkpoint> checkpoint;
    const std::string problem = open_verified(*job, folder, query.contents, checkpoint);
    if (problem.empty()) {
      if (!damage.empty() && job->is_leader()) {
        fmt::print(stderr, "warning: passing over damaged checkpoints:{}\n", damage);
      }
      return checkpoint;
    }
    if (folder == source) throw InputError(problem);
    damage += "\n  " + problem;
  }
  if (damage.empty()) return std::nullopt;
  throw InputError(fmt::format("{}: every checkpoint is damaged; restore one, or train anew with --fresh:{}",
                               source.string(), damage));
}

}  // namespace trainer
