#include "trainer/metrics/json_line.h"

#include <nlohmann/json.hpp>

namespace trainer {

using Json = nlohmann::json;

std::string json_string(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<RecordedStep> read_train_record(std::string_view line) {
  Json record = Json::parse(line.begin(), line.end(), nullptr, /*allow_exceptions=*/false);
  if (!record.is_object() || record["event"] != "train") return std::nullopt;
  if (!record["step"].is_number_unsigned() || !record["position"].is_number_unsigned()) return std::nullopt;
  return RecordedStep{record["step"].get<int64_t>(), record["position"].get<int64_t>()};
}

}  // namespace trainer
