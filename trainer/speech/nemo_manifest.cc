#include "trainer/speech/nemo_manifest.h"

#include <fmt/format.h>

#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "core/json/json.h"
#include "core/utf8.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr double kMostSeconds = 1e7;

bool has(const UnorderedJson& record, const char* name) { return !json_field(record, name).is_null(); }

std::optional<double> seconds_in(const UnorderedJson& record, const char* name) {
  const UnorderedJson& value = json_field(record, name);
  if (value.is_null()) return std::nullopt;
  if (value.is_number() && value.get<double>() >= 0 && value.get<double>() <= kMostSeconds)
    return value.get<double>();
  throw InputError(fmt::format("\"{}\" is {}, but must be a number of seconds", name, quote(value)));
}

// As in NeMo, a relative path starts at the manifest's folder, or else at the working folder.
fs::path path_in(const UnorderedJson& record, const char* name, const fs::path& folder) {
  const std::string& path = string_field(record, name);
  if (path.empty() || path.find('\0') != std::string::npos)
    throw InputError(fmt::format("\"{}\" is {}, which is no path", name, excerpt(path)));
  const char* home = std::getenv("HOME");
  std::error_code absent;
  if (fs::exists(folder / path, absent)) return folder / path;
  if (path.starts_with("~/") && home != nullptr) return fs::path(home) / path.substr(2);
  return fs::exists(path, absent) ? fs::path(path) : folder / path;
}

std::string text_of(const UnorderedJson& record, const fs::path& folder) {
  if (has(record, "text")) return string_field(record, "text");
  if (has(record, "text_filepath")) {
    const fs::path file = path_in(record, "text_filepath", folder);
    const std::string text = read_small_file(file);
    if (find_invalid_utf8(text) != std::string::npos)
      throw InputError(fmt::format("{} is not valid UTF-8; save it as UTF-8", file.string()));
    return std::string(without_byte_order_mark(text));
  }
  if (has(record, "normalized_text")) return string_field(record, "normalized_text");
  throw InputError(R"(it has no "text"; for audio without words, write "text": "")");
}

std::string with_single_spaces(const std::string& text) {
  std::istringstream words(text);
  std::string joined;
  for (std::string word; words >> word;) joined += (joined.empty() ? "" : " ") + word;
  return joined;
}

void read_record(std::string_view line, const fs::path& folder, Utterance& utterance) {
  const UnorderedJson record = parse_json(line);
  const char* audio_key =
      record.is_object() && has(record, "audio_filename") ? "audio_filename" : "audio_filepath";
  if (!record.is_object() || !has(record, audio_key)) {
    throw InputError(
        R"(a line of a NeMo manifest is an object such as {"audio_filepath": "a.wav", "text": "hello"})");
  }
  const fs::path audio = path_in(record, audio_key, folder);
  utterance.audio = audio.string();
  // A manifest has no ids. This one does not change when the corpus is moved.
  utterance.id = audio.stem().string();
  utterance.offset_seconds = seconds_in(record, "offset");
  if (utterance.offset_seconds > 0) utterance.id += fmt::format("@{}", *utterance.offset_seconds);
  // NeMo reads to the end of the file if the duration is 0.
  if (const std::optional<double> duration = seconds_in(record, "duration"); duration > 0) {
    utterance.duration_seconds = duration;
    utterance.listed_ms = 1000 * *duration;
  }
  utterance.transcript = with_single_spaces(text_of(record, folder));
}

}  // namespace

bool starts_manifest(std::string_view line) {
  const size_t second = line.find_first_not_of(" \t", 1);
  if (line == "[" || line == "{") return true;
  if (second == std::string_view::npos) return false;
  return (line[0] == '{' && line[second] == '"') || (line[0] == '[' && line[second] == '{');
}

void read_manifest_line(std::string_view line, const fs::path& folder, Utterance& utterance) {
  try {
    read_record(line, folder, utterance);
  } catch (const InputError& error) {
    utterance.fault = error.what();
  }
}

}  // namespace trainer
