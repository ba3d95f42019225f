#include "trainer/metrics/metrics_log.h"

#include <functional>
#include <ranges>

#include "core/io/backward_reader.h"
#include "core/json/json.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Passes each line and the offset of its end, from the last line back, until `visit` returns false.
void visit_backwards(const fs::path& file, const std::function<bool(std::string_view, int64_t)>& visit) {
  if (!fs::exists(file)) return;
  BackwardReader reader(file);
  for (std::string block; !(block = reader.previous_lines()).empty();) {
    for (std::string_view lines = block; !lines.empty();) {
      const int64_t end = reader.offset() + std::ssize(lines);
      if (!visit(take_last_line(lines), end)) return;
    }
  }
}

struct Record {
  Json event;
  Json status;
  int64_t step = 0;
};

// Returns nothing for a torn line.
std::optional<Record> parse_record(std::string_view line) {
  const auto fields = UnorderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!fields.is_object()) return std::nullopt;
  const auto field = [&](const char* name) { return fields.contains(name) ? Json(fields.at(name)) : Json(); };
  return Record{field("event"), field("status"),
                field("step").is_number() ? field("step").get<int64_t>() : 0};
}

// Leaves either the old contents or the new, whenever the process dies.
void replace_tail(const fs::path& file, int64_t head_bytes, const std::string& tail) {
  if (head_bytes == 0) return replace_file(file, tail);
  const fs::path partial = file.string() + ".partial";
  fs::copy_file(file, partial, fs::copy_options::overwrite_existing);
  fs::resize_file(partial, head_bytes);
  OutputFile output(partial, OutputFile::Mode::kAppend);
  output.write(tail);
  output.commit();
  rename_durably(partial, file);
}

// Updates are recorded in order, so nothing before the last one that stays has to be read.
OutputFile open_at_step(const fs::path& file, int64_t step) {
  int64_t head_bytes = 0;
  std::vector<std::string> kept;  // The last line comes first.
  bool changed = false;
  visit_backwards(file, [&](std::string_view line, int64_t end) {
    const std::optional<Record> record = parse_record(line);
    const bool complete = line.ends_with('\n');
    if (record && record->event == "train" && record->step <= step && complete) {
      head_bytes = end;
      return false;
    }
    const bool stays =
        record && (record->step <= step ||
                   (record->event != "train" && record->event != "val" && record->event != "checkpoint"));
    if (stays) kept.push_back(std::string(line) + (complete ? "" : "\n"));
    if (!stays || !complete) changed = true;
    return true;
  });
  if (changed) {
    std::string tail;
    for (const std::string& line : std::views::reverse(kept)) tail += line;
    with_retries([&] { replace_tail(file, head_bytes, tail); });
  }
  return OutputFile(file, OutputFile::Mode::kAppend);
}

bool follows_last_update(const fs::path& file, std::string_view wanted) {
  bool found = false;
  visit_backwards(file, [&](std::string_view line, int64_t /*end*/) {
    found = line == wanted;
    return !found && !line.starts_with(R"({"event":"train")");
  });
  return found;
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& file, int64_t step)
    : path_(file), file_(open_at_step(file, step)), watched_(file) {}

void MetricsLog::rewind(int64_t step) {
  const std::scoped_lock lock(mutex_);
  file_.commit();
  file_ = open_at_step(path_, step);
  watched_ = WatchedPath(path_);
}

void MetricsLog::write(const char* event, int64_t step, const Fields& fields) {
  Json record = {{"event", event}, {"step", step}};
  for (const auto& [name, value] : fields) {
    record[name] = std::visit([](const auto& plain) { return Json(plain); }, value);
  }
  const std::string line = to_compact_text(record) + "\n";
  std::string_view rest = line;
  const std::scoped_lock lock(mutex_);
  // A run that was killed after a validation, but before its checkpoint held the result, validates again.
  if (record["event"] == "val" && follows_last_update(watched_.handle(), line)) return;
  with_retries([&] { file_.drain(rest); });
}

void MetricsLog::copy_to(const fs::path& file) {
  const std::scoped_lock lock(mutex_);
  fs::copy_file(watched_.handle(), file);
  if (!watched_.location()) file_ = OutputFile(file, OutputFile::Mode::kAppend);
}

void MetricsLog::close() {
  const std::scoped_lock lock(mutex_);
  file_.commit();
  if (const auto change = watched_.change())
    warn(*change + " during the run, so the records since then are not in the run's folder");
}

PastAttempts read_past_attempts(const fs::path& file) {
  PastAttempts past;
  bool is_last = true;
  visit_backwards(file, [&](std::string_view line, int64_t /*end*/) {
    if (past.trained_step > 0 && line.find("\"checkpoint\"") == std::string_view::npos) return true;
    const Record record = parse_record(line).value_or(Record{});
    if (std::exchange(is_last, false) && record.status == "finished") past.finished_step = record.step;
    if (record.event == "train" && past.trained_step == 0) past.trained_step = record.step;
    if (record.event == "checkpoint" && !past.saved_step) past.saved_step = record.step;
    return !past.saved_step || past.trained_step == 0;
  });
  return past;
}

std::optional<RecordedStep> read_train_record(std::string_view line) {
  UnorderedJson record = UnorderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object() || record["event"] != "train") return std::nullopt;
  if (!record["step"].is_number_unsigned() || !record["position"].is_number_unsigned()) return std::nullopt;
  return RecordedStep{record["step"].get<int64_t>(), record["position"].get<int64_t>()};
}

}  // namespace trainer
