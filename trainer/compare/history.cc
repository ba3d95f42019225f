#include "trainer/compare/history.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "core/file.h"

namespace trainer::compare {
namespace {

constexpr size_t kBytesPerTask = size_t{4} << 20;

constexpr auto kNumbers = std::to_array<std::pair<std::string_view, double Update::*>>(
    {{"step", &Update::step},
     {"tokens", &Update::tokens},
     {"loss", &Update::loss},
     {"grad_norm", &Update::grad_norm},
     {"lr", &Update::lr},
     {"loss_scale", &Update::loss_scale},
     {"tokens_per_second", &Update::tokens_per_second},
     {"step_ms", &Update::step_ms},
     {"mfu", &Update::mfu}});

// One line, of any kind. A line that is not JSON has no event.
struct Record {
  std::string event;
  std::string set;
  std::string status;
  std::string reason;
  Update numbers;
  double wer = kNone;
  double stall_ms = 0;
};

// Takes the parser's events, which is several times as fast as building a tree for each line.
class RecordReader {
 public:
  explicit RecordReader(Record& record) : record_(record) {}

  bool key(std::string& name) {
    key_ = depth_ == 1 ? std::string_view(name) : "";
    return true;
  }
  bool string(std::string& text) {
    if (key_ == "event") record_.event = text;
    if (key_ == "set") record_.set = text;
    if (key_ == "status") record_.status = text;
    if (key_ == "reason") record_.reason = text;
    return true;
  }
  bool number_float(double value, const std::string& /*text*/) { return number(value); }
  bool number_integer(int64_t value) { return number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) { return number(static_cast<double>(value)); }
  bool start_object(size_t /*size*/) { return nest(1); }
  bool end_object() { return nest(-1); }
  bool start_array(size_t /*size*/) { return nest(1); }
  bool end_array() { return nest(-1); }
  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return true; }
  static bool parse_error(size_t /*place*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

 private:
  bool nest(int levels) {
    depth_ += levels;
    key_.clear();
    return true;
  }

  bool number(double value) {
    for (const auto& [name, field] : kNumbers) {
      if (key_ == name) record_.numbers.*field = value;
    }
    for (size_t i = 0; i < kTimeFields.size(); ++i) {
      if (key_ == kTimeFields[i]) record_.numbers.times[i] = static_cast<float>(value);
    }
    if (key_ == "wer") record_.wer = value;
    if (key_ == "stall_ms") record_.stall_ms = value;
    return true;
  }

  Record& record_;
  std::string key_;
  int depth_ = 0;
};

std::vector<Record> parse_lines(std::string_view text) {
  std::vector<Record> records;
  while (!text.empty()) {
    const size_t end = text.find('\n');
    const bool ended = end != std::string_view::npos;
    const std::string_view line = text.substr(0, end);
    text = ended ? text.substr(end + 1) : "";
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    Record record;
    RecordReader reader(record);
    if (nlohmann::json::sax_parse(line, &reader) && record.numbers.step >= 0) {
      records.push_back(std::move(record));
    } else if (ended) {
      records.emplace_back();
    }
  }
  return records;
}

template <typename T>
void append_in_order(std::vector<T>& list, const T& item) {
  while (!list.empty() && list.back().step >= item.step) list.pop_back();
  list.push_back(item);
}

void add(History& history, const Record& record) {
  const std::string& event = record.event;
  if (event.empty()) ++history.bad_lines;
  if (event == "skip") ++history.skips;
  if (event == "rollback") ++history.rollbacks;
  if (event == "checkpoint") history.save_ms += record.stall_ms;
  if (event == "val") {
    append_in_order(history.validations[record.set], {record.numbers.step, record.numbers.loss, record.wer});
  }
  if (event == "train") append_in_order(history.updates, record.numbers);
  if (event == "end" || event == "train") {
    history.status = event == "end" ? record.status : "unfinished";
    history.reason = record.reason;
  }
}

}  // namespace

History read_history(const std::filesystem::path& metrics_file) {
  const MappedFile file(metrics_file);
  const size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
  History history;
  std::deque<std::future<std::vector<Record>>> tasks;
  for (std::string_view rest = file.bytes(); !rest.empty() || !tasks.empty();) {
    if (!rest.empty() && tasks.size() <= threads) {
      const size_t size = std::min(rest.find('\n', kBytesPerTask), rest.size() - 1) + 1;
      tasks.push_back(std::async(std::launch::async, parse_lines, rest.substr(0, size)));
      rest.remove_prefix(size);
      continue;
    }
    for (const Record& record : tasks.front().get()) add(history, record);
    tasks.pop_front();
  }
  return history;
}

}  // namespace trainer::compare
