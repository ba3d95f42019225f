#include "trainer/report/metrics_log.h"

#include <nlohmann/json.hpp>
#include <sstream>

namespace trainer {
namespace {

using Json = nlohmann::ordered_json;

bool survives(const std::string& line, int64_t step) {
  const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object()) return false;
  const Json event = record.value("event", Json());
  return (event != "train" && event != "val" && event != "checkpoint") ||
         record.value("step", Json()) <= step;
}

OutputFile open_at_step(const std::filesystem::path& file, int64_t step) {
  if (std::filesystem::exists(file)) {
    std::istringstream lines(read_file(file));
    std::string kept;
    for (std::string line; std::getline(lines, line);) {
      if (survives(line, step)) kept += line + "\n";
    }
    replace_file(file, kept);
  }
  return OutputFile(file, OutputFile::Mode::kAppend);
}

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& file, int64_t step) : file_(open_at_step(file, step)) {}

void MetricsLog::write(const char* event, int64_t step, const Fields& fields) {
  Json record = {{"event", event}, {"step", step}};
  for (const auto& [name, value] : fields) {
    record[name] = std::visit([](const auto& plain) { return Json(plain); }, value);
  }
  const std::scoped_lock lock(mutex_);
  file_.write(record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace trainer
