#include "trainer/metrics/tensorboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>

#include "trainer/metrics/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "events.out.tfevents.";

// A protocol buffer's field begins with its number, times 8, plus its wire type.
enum Tag : uint8_t {
  kWallTime = 0x09,
  kStep = 0x10,
  kFileVersion = 0x1a,
  kSummary = 0x2a,
  kSessionLog = 0x3a,
  kSummaryValue = 0x0a,
  kValueName = 0x0a,
  kSimpleValue = 0x15,
  kSessionStatus = 0x08,
};

constexpr uint64_t kSessionStart = 1;

// The format is little-endian, as the host is.
template <typename T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(Tag tag, const std::string& value) { return static_cast<char>(tag) + value; }
std::string sized_field(Tag tag, const std::string& value) {
  return field(tag, varint(value.size()) + value);
}

// Returns the CRC-32C, masked as in TensorFlow's records.
std::string checksum_of(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (0x82f63b78U * (crc & 1));
  }
  return bytes_of(std::rotr(~crc, 15) + 0xa282ead8U);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Readers take files in the order of their names, and a restart may come within a second or on a slower
// clock.
fs::path next_file_in(const fs::path& folder) {
  auto seconds = static_cast<int64_t>(seconds_now());
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename();
    if (name.starts_with(kPrefix))
      seconds = std::max<int64_t>(seconds, std::strtoll(&name[kPrefix.size()], nullptr, 10) + 1);
  }
  return folder / fmt::format("{}{:010}.trainer", kPrefix, seconds);
}

void give_up(const std::exception& error) {
  warn(fmt::format("{}; the run goes on without TensorBoard events", error.what()));
}

}  // namespace

TensorBoardLog::TensorBoardLog(const fs::path& folder, int64_t step) {
  try {
    fs::create_directories(folder);
    file_.emplace(next_file_in(folder));
  } catch (const std::exception& error) {
    give_up(error);
  }
  append_event(0, sized_field(kFileVersion, "brain.Event:2"));
  rewind(step);  // A new run needs this too, since TensorBoard ignores the first start that it sees.
}

void TensorBoardLog::rewind(int64_t step) {
  append_event(step + 1, sized_field(kSessionLog, field(kSessionStatus, varint(kSessionStart))));
}

void TensorBoardLog::write(int64_t step, const Scalars& scalars) {
  std::string values;
  for (const auto& [name, value] : scalars) {
    values += sized_field(kSummaryValue, sized_field(kValueName, name) +
                                             field(kSimpleValue, bytes_of(static_cast<float>(value))));
  }
  append_event(step, sized_field(kSummary, values));
}

void TensorBoardLog::close() {
  try {
    if (file_) file_->commit();
  } catch (const std::exception& error) {
    warn(fmt::format("{}; TensorBoard may lack some events", error.what()));
  }
  file_.reset();
}

void TensorBoardLog::append_event(int64_t step, const std::string& content) {
  if (!file_) return;
  const std::string event = field(kWallTime, bytes_of(seconds_now())) + field(kStep, varint(step)) + content;
  const std::string length = bytes_of<uint64_t>(event.size());
  try {
    file_->write(length + checksum_of(length) + event + checksum_of(event));
  } catch (const std::exception& error) {
    file_.reset();
    give_up(error);
  }
}

}  // namespace trainer
