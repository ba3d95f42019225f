#include "trainer/checkpoint/manifest.h"

#include <fmt/format.h>

#include <limits>

#include "core/hash.h"
#include "core/json/json.h"
#include "trainer/checkpoint/spec_json.h"

// These members' names are the stored fields, so they stay. One added later takes its default from older
// files.
namespace trainer {

NLOHMANN_JSON_SERIALIZE_ENUM(DType, {{DType::kF32, "fp32"}, {DType::kBF16, "bf16"}, {DType::kF16, "fp16"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LossScaleState, scale, hysteresis_left, clean_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fingerprint, path, tokens, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BaseReference, name, commit, folder, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileDigest, name, bytes, xxh3)

namespace {

constexpr const char* kFormat = "trainer-checkpoint";
// Only a checkpoint that leaves out its base needs the newest version, so earlier programs can read the
// others.
constexpr int kVersion = 3;
constexpr int kVersionWithoutBase = 2;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
std::optional<T> unless_null(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<T>());
}

PlateauState read_plateau(const Json& json) {
  return {.plateaus = json.at("plateaus"),
          .best = unless_null<double>(json.at("best")),
          .bad_epochs = json.at("bad_epochs"),
          .cooldown_left = json.at("cooldown_left"),
          .epochs = json.at("epochs"),
          .loss_sum = json.at("loss_sum"),
          .updates = json.at("updates")};
}

Json write_plateau(const PlateauState& state) {
  return {{"plateaus", state.plateaus},     {"best", or_null(state.best)},
          {"bad_epochs", state.bad_epochs}, {"cooldown_left", state.cooldown_left},
          {"epochs", state.epochs},         {"loss_sum", state.loss_sum},
          {"updates", state.updates}};
}

SpikeState read_spikes(const Json& json) {
  return {.losses = json.at("losses"),
          .norms = json.at("norms"),
          .outliers = json.at("outliers"),
          .good_step = unless_null<int64_t>(json.at("good_step")),
          .good_position = json.at("good_position"),
          .rollbacks = json.at("rollbacks"),
          .skip_positions = json.at("skip_positions")};
}

Json write_spikes(const SpikeState& state) {
  return {{"losses", state.losses},
          {"norms", state.norms},
          {"outliers", state.outliers},
          {"good_step", or_null(state.good_step)},
          {"good_position", state.good_position},
          {"rollbacks", state.rollbacks},
          {"skip_positions", state.skip_positions}};
}

Progress read_progress(const Json& json) {
  Progress progress{.step = json.at("step"),
                    .samples = json.at("samples"),
                    .tokens = json.at("tokens"),
                    .skips = json.at("skips"),
                    .hopeless_skips = json.at("hopeless_skips"),
                    .first_loss = unless_null<double>(json.at("first_loss"))};
  for (const auto& [set, loss] : json.at("val_losses").items()) {
    progress.val_losses[set] = unless_null<double>(loss).value_or(std::numeric_limits<double>::quiet_NaN());
  }
  if (json.at("version") == 1) {
    progress.score = mean_over_sets(progress.val_losses);
    return progress;
  }
  progress.diagnosis = json.value("diagnosis", "");
  progress.val_scores = json.value("val_scores", progress.val_scores);
  progress.score = unless_null<double>(json.at("score"));
  progress.best_score = unless_null<double>(json.at("best_score"));
  progress.origin_step = json.at("origin_step");
  progress.origin_samples = json.at("origin_samples");
  progress.plateau = read_plateau(json.at("plateau"));
  progress.spikes = read_spikes(json.at("spikes"));
  return progress;
}

// The checksum covers the compact text of the manifest, without the checksum's own field.
std::string checksum_of(Json json) {
  json.erase("xxh3");
  return hash_text(hash_of(to_compact_text(json)));
}

}  // namespace

Manifest read_manifest(const std::filesystem::path& file) {
  return read_json(read_file(file), file, [&](const Json& json) {
    if (json.at("format") != kFormat)
      throw InputError(fmt::format("{}: not a checkpoint manifest", file.string()));
    if (const int version = json.at("version"); version > kVersion) {
      throw NewerFormatError(
          fmt::format("{}: format version {} is newer than this program's {}; upgrade trainer", file.string(),
                      version, kVersion));
    }
    if (json.at("xxh3") != checksum_of(json)) {
      throw InputError(
          fmt::format("{}: its checksum does not match, so it was changed or damaged", file.string()));
    }
    return Manifest{.model = json.at("model"),
                    .precision = json.at("precision"),
                    .tokenizer = unless_null<std::string>(json.at("tokenizer")),
                    .config = json.at("config"),
                    .progress = read_progress(json),
                    .loss_scale = unless_null<LossScaleState>(json.at("loss_scale")),
                    .data = json.at("data"),
                    .cursors = json.value("cursors", Cursors{}),
                    .base = unless_null<BaseReference>(json.value("base", Json())),
                    .files = json.at("files")};
  });
}

std::string to_text(const Manifest& manifest) {
  const Progress& progress = manifest.progress;
  Json json = {{"format", kFormat},
               {"version", manifest.base ? kVersion : kVersionWithoutBase},
               {"step", progress.step},
               {"samples", progress.samples},
               {"tokens", progress.tokens},
               {"skips", progress.skips},
               {"hopeless_skips", progress.hopeless_skips},
               {"diagnosis", progress.diagnosis},
               {"first_loss", or_null(progress.first_loss)},
               {"val_losses", progress.val_losses},
               {"val_scores", progress.val_scores},
               {"score", or_null(progress.score)},
               {"best_score", or_null(progress.best_score)},
               {"origin_step", progress.origin_step},
               {"origin_samples", progress.origin_samples},
               {"plateau", write_plateau(progress.plateau)},
               {"spikes", write_spikes(progress.spikes)},
               {"loss_scale", or_null(manifest.loss_scale)},
               {"model", manifest.model},
               {"precision", manifest.precision},
               {"tokenizer", or_null(manifest.tokenizer)},
               {"data", manifest.data},
               {"cursors", manifest.cursors},
               {"files", manifest.files},
               {"config", manifest.config}};
  if (manifest.base) json["base"] = *manifest.base;
  json["xxh3"] = checksum_of(json);
  return to_text(json);
}

}  // namespace trainer
