#include <fmt/format.h>

#include <cmath>

#include "core/json/json.h"
#include "trainer/report/formats.h"

namespace trainer::report {
namespace {

Json whole_or_null(double value) { return std::isnan(value) ? Json() : Json(std::llround(value)); }

// A setting that JSON can spell keeps its type.
Json setting_of(const std::string& yaml) {
  Json value = Json::parse(yaml, nullptr, /*allow_exceptions=*/false);
  return value.is_discarded() ? Json(yaml) : value;
}

Json times_of(const Digest& digest) {
  Json times = Json::object();
  for (const auto& [phase, milliseconds] : digest.times_ms) times[phase] = milliseconds;
  return times;
}

// Five digits are more than a chart shows, and take a third of the room.
Json short_number(double value) {
  return std::isnan(value) ? Json() : Json::parse(fmt::format("{:.5g}", value), nullptr, true);
}

// Each point is [step, tokens, mean], and then its extremes if they differ.
Json points_of(const Curve& curve) {
  Json points = Json::array();
  for (const Point& point : curve) {
    Json values = {whole_or_null(point.step), whole_or_null(point.tokens), short_number(point.mean)};
    if (point.low < point.high)
      values.insert(values.end(), {short_number(point.low), short_number(point.high)});
    points.push_back(std::move(values));
  }
  return points;
}

}  // namespace

std::string as_json(const Comparison& comparison) {
  Json runs = Json::array();
  for (const Run& run : comparison.runs) {
    const Digest& digest = run.digest;
    Json sets = Json::object();
    for (const auto& [name, set] : digest.sets) {
      sets[name] = {{"last_loss", set.last.loss},
                    {"best_loss", set.best.loss},
                    {"best_step", whole_or_null(set.best.step)}};
      if (!set.wer.empty()) sets[name]["last_wer"] = set.last.wer;
    }
    Json settings = Json::object();
    for (const std::string& key : comparison.differing_keys) settings[key] = setting_of(run.setting(key));
    runs.push_back({{"rank", runs.size() + 1},
                    {"run", run.name},
                    {"status", digest.status},
                    {"reason", digest.reason},
                    {"step", digest.step},
                    {"tokens", digest.tokens},
                    {"last_loss", digest.last_loss},
                    {"best_loss", digest.best_loss},
                    {"last_val_loss", comparison.validation_of(run).last.loss},
                    {"best_val_loss", comparison.validation_of(run).best.loss},
                    {"val", sets},
                    {"tokens_per_second", digest.tokens_per_second},
                    {"mfu", digest.mfu},
                    {"seconds", digest.seconds},
                    {"times_ms", times_of(digest)},
                    {"skips", digest.skips},
                    {"rollbacks", digest.rollbacks},
                    {"differing_keys", settings}});
  }
  return to_text(runs);
}

std::string chart_data(const Comparison& comparison) {
  Json runs = Json::array();
  for (const Run& run : comparison.runs) {
    Json curves = Json::object();
    for (const auto& [field, curve] : run.digest.curves) curves[field] = points_of(curve);
    Json sets = Json::array();
    for (const auto& [name, set] : run.digest.sets) {
      sets.push_back({{"name", name}, {"loss", points_of(set.loss)}, {"wer", points_of(set.wer)}});
    }
    runs.push_back({{"name", run.name}, {"curves", curves}, {"sets", sets}, {"times", times_of(run.digest)}});
  }
  std::string escaped;
  for (const char byte : to_compact_text(runs)) escaped += byte == '<' ? "\\u003c" : std::string(1, byte);
  return escaped;
}

}  // namespace trainer::report
