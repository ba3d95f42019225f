#include "trainer/data/input_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/file_search.h"
#include "trainer/data/token_file.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLookedAt = 65536;

// A file with such a name is meant as data. If it cannot be read it is refused, and never passed over.
constexpr auto kDataExtensions = std::to_array<std::string_view>(
    {".txt", ".text", ".md", ".jsonl", ".ndjson", ".json", ".bin", ".parquet", ".arrow", ".xz", ".bz2"});

// Returns the extension, or the one before it if the name ends in ".gz" or ".zst".
std::string inner_extension(const std::string& path) {
  const fs::path name = lowercase(path);
  const bool packed = name.extension() == ".gz" || name.extension() == ".zst" || name.extension() == ".zstd";
  return (packed ? name.stem() : name).extension().string();
}

// Any file can be read as bytes, so a file of another kind would train without complaint, on nonsense.
void check_is_text(const InputFile& file, std::string_view start) {
  if (start.starts_with("\xfd\x37\x7a\x58\x5a") || start.starts_with("PK\x03\x04") ||
      (start.starts_with("BZh") && start.substr(std::min<size_t>(start.size(), 4)).starts_with("1AY&SY"))) {
    throw InputError(
        fmt::format("{}: this file is compressed, but not with gzip or zstd; unpack it first", file.path));
  }
  if (start.starts_with("PAR1\x15") || start.starts_with(std::string_view("ARROW1\0", 7))) {
    throw InputError(
        fmt::format("{}: Parquet and Arrow are not supported; write its rows as JSONL", file.path));
  }
  const bool named_binary = inner_extension(file.path) == ".bin";
  if (!named_binary) refuse_utf16(start, file.path);
  const size_t nul = start.find('\0');
  if (file.format == TokenFormat::kJsonl || (!named_binary && nul == std::string_view::npos)) return;
  const std::string cause =
      named_binary ? ""
                   : fmt::format("byte {}, in line {}, is a NUL, which text does not have",
                                 with_commas(static_cast<int64_t>(nul)),
                                 with_commas(1 + std::ranges::count(start.substr(0, nul), '\n')));
  if (file.compressed) {
    throw InputError(fmt::format("{}: this is compressed, and not text; unpack it first{}", file.path,
                                 named_binary ? "" : " (" + cause + ")"));
  }
  if (named_binary) {
    throw InputError(
        fmt::format("{0}: a token file with no header needs its width: write {{path: {0}, format: uint16}}, "
                    "or uint32, or text to read it as text",
                    file.path));
  }
  throw InputError(fmt::format(
      "{0}: {1}; remove it, or write {{path: {0}, format: text}} to keep it. A token file with no "
      "header needs its width instead: format: uint16, or uint32",
      file.path, cause));
}

// A first line that is a whole array, with more lines after it, is only a bad record, which may be skipped.
void check_is_not_array(const InputFile& file, std::string_view start) {
  constexpr std::string_view kBlanks = " \t\r\n";
  start = without_byte_order_mark(start);
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(kBlanks)));
  const size_t item = start.find_first_not_of(kBlanks, 1);
  if (!start.starts_with('[') || item == std::string_view::npos || start[item] != '{') return;
  const std::string_view line = start.substr(0, start.find('\n'));
  const bool more_lines = start.find_first_not_of(kBlanks, line.size()) != std::string_view::npos;
  if (more_lines && line[line.find_last_not_of(kBlanks)] == ']') return;
  throw InputError(
      fmt::format("{0}: this is one JSON array, but JSONL has one object on each line; convert it, as with: "
                  "jq -c '.[]' {0}",
                  file.path));
}

// With `may_skip`, it gives nothing for a file that is neither text nor tokens, such as a picture.
std::optional<InputFile> identify(const std::string& path, TokenFormat format, bool json_is_text,
                                  bool may_skip) {
  InputFile file{path, format};
  const bool detect = format == TokenFormat::kDetect;
  if (!detect && !file.needs_tokenizer()) return file;
  std::string start;
  if (!fs::is_fifo(path) && !fs::is_character_file(path)) {  // A pipe can be read only once.
    const DataFile stored(path);
    start = stored.read(0, std::min(stored.size(), kLookedAt));
    if (detect && (has_llmc_header(start) || index_beside(path))) return file;
    file.compressed = is_compressed(start) && !(detect && path.ends_with(".bin"));
    if (file.compressed) ByteStream(path).append_to(start.erase(), kLookedAt);
  }
  const std::string extension = inner_extension(path);
  if (may_skip && std::ranges::count(kDataExtensions, extension) == 0 &&
      (start.find('\0') != std::string::npos || start.starts_with("%PDF-"))) {
    return std::nullopt;
  }
  if (detect) {
    const bool lines = extension == ".jsonl" || extension == ".ndjson" ||
                       (extension == ".json" && (file.compressed || !json_is_text));
    file.format = lines ? TokenFormat::kJsonl : TokenFormat::kText;
    check_is_text(file, start);
  }
  if (file.format == TokenFormat::kJsonl) check_is_not_array(file, start);
  return file;
}

// Returns a text such as "312 files: 300 .jsonl, 12 .md".
std::string describe_kinds(const std::vector<InputFile>& files) {
  constexpr size_t kShown = 8;
  std::map<std::string, int64_t> counts;
  for (const InputFile& file : files) ++counts[inner_extension(file.path)];
  std::vector<std::pair<std::string, int64_t>> kinds(counts.begin(), counts.end());
  std::ranges::stable_sort(kinds, std::greater{}, [](const auto& kind) { return kind.second; });
  std::vector<std::string> shown;
  for (const auto& [extension, count] : std::span(kinds).first(std::min(kShown, kinds.size())))
    shown.push_back(
        fmt::format("{} {}", with_commas(count), extension.empty() ? "without an extension" : extension));
  return fmt::format("{} file{}: {}{}", with_commas(std::ssize(files)), files.size() == 1 ? "" : "s",
                     fmt::join(shown, ", "), kinds.size() > kShown ? " and others" : "");
}

// Returns one line for each reason.
std::vector<std::string> describe_left_out(const std::vector<LeftOut>& left_out) {
  std::map<std::string_view, std::vector<std::string_view>> by_reason;
  for (const LeftOut& item : left_out) by_reason[item.reason].push_back(item.path);
  std::vector<std::string> lines;
  lines.reserve(by_reason.size());
  for (const auto& [reason, paths] : by_reason) {
    lines.push_back(
        fmt::format("left out {}{}: {}", std::ranges::min(paths),
                    paths.size() > 1 ? " and " + with_commas(std::ssize(paths) - 1) + " more" : "", reason));
  }
  return lines;
}

}  // namespace

FoundFiles find_files(const Source& source, const FindOptions& options) {
  auto [paths, left_out, of_any_name] = search_files(source.path, options.avoided);
  for (std::string& path : paths) {
    if (!path.ends_with(".idx") || source.format == TokenFormat::kText) continue;
    std::string ids = path.substr(0, path.size() - 3) + "bin";
    if (!of_any_name || fs::exists(ids)) path = std::move(ids);
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  // Bare ids cannot be told from other files by their contents.
  const bool bare_ids = source.format == TokenFormat::kUint16 || source.format == TokenFormat::kUint32;
  const std::string extension = bare_ids ? ".bin" : options.extension;
  FoundFiles found;
  for (const std::string& path : paths) {
    if (of_any_name && !lowercase(path).ends_with(extension)) {
      left_out.push_back({path, bare_ids ? "not a .bin file" : "not a list"});
    } else if (auto file = identify(path, source.format, options.json_is_text, of_any_name)) {
      found.files.push_back(std::move(*file));
    } else {
      left_out.push_back({path, "neither text nor tokens"});
    }
  }
  found.notes = describe_left_out(left_out);
  if (found.files.empty() && !left_out.empty())
    throw InputError(fmt::format("{}: it holds no data file; {}", source.path, fmt::join(found.notes, "; ")));
  if (found.files.empty()) {
    throw InputError(
        fmt::format("{}: {}; relative paths start at {}", source.path,
                    fs::is_directory(source.path) ? "this folder holds no file" : "no file matches",
                    fs::current_path().string()));
  }
  if (of_any_name) found.notes.insert(found.notes.begin(), describe_kinds(found.files));
  for (std::string& note : found.notes) note.insert(0, source.path + ": ");
  return found;
}

}  // namespace trainer
