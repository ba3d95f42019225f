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
    with_retries([&] { replace_file(file, kept); });
  }
  return OutputFile(file, OutputFile::Mode::kAppend);
}

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& file, int64_t step)
    : path_(file), file_(open_at_step(file, step)) {}

void MetricsLog::rewind(int64_t step) {
  const std::scoped_lock lock(mutex_);
  file_ = open_at_step(path_, step);
}

void MetricsLog::write(const char* event, int64_t step, const Fields& fields) {
  Json record = {{"event", event}, {"step", step}};
  for (const auto& [name, value] : fields) {
    record[name] = std::visit([](const auto& plain) { return Json(plain); }, value);
  }
  const std::string line = record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  std::string_view rest = line;
  const std::scoped_lock lock(mutex_);
  with_retries([&] { file_.drain(rest); });
}

int64_t finished_step_in(const std::filesystem::path& file) {
  if (!std::filesystem::exists(file)) return 0;
  const MappedFile mapped(file);
  const std::string_view text = mapped.bytes();
  const Json last =
      Json::parse(text.substr(text.rfind('\n', text.size() - 2) + 1), nullptr, /*allow_exceptions=*/false);
  return last.is_object() && last.value("status", Json()) == "finished" ? last.value("step", int64_t{0}) : 0;
}

}  // namespace trainer
