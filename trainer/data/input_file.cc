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
#include "trainer/data/containers/json_array.h"
#include "trainer/data/containers/npy.h"
#include "trainer/data/containers/saved_dataset.h"
#include "trainer/data/file_search.h"
#include "trainer/data/records/recognizer.h"
#include "trainer/data/token_file.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLookedAt = 65536;

// A file with such a name, or with a container's, is meant as data. If it cannot be read it is refused, and
// never passed over.
constexpr auto kDataExtensions =
    std::to_array<std::string_view>({".txt", ".text", ".md", ".bin", ".xz", ".bz2"});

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
  const bool named_binary = inner_extension(file.path) == ".bin";
  if (!named_binary) refuse_utf16(start, file.path);
  const size_t nul = start.find('\0');
  if (file.holds_records() || (!named_binary && nul == std::string_view::npos)) return;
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

// A file's first bytes count for more than its name. Returns null if neither is a container's.
const Container* find_container(std::string_view extension, std::string_view start) {
  for (const Container& container : containers()) {
    if (container.has_magic != nullptr && container.has_magic(start)) return &container;
  }
  for (const Container& container : containers()) {
    if (std::ranges::count(container.extensions, extension) > 0) return &container;
  }
  return nullptr;
}

// A damaged array counts as records, so that it is refused with its cause, unless it only lies below a
// folder.
bool starts_with_a_record(const InputFile& file, const FindOptions& options, bool is_below_folder) {
  const Recognizer recognizer(file.fields, options.text_key);
  std::optional<DataRecord> record;
  try {
    const std::unique_ptr<Rows> rows = json_array_container().open(file.path, {})->next();
    if (!rows) return false;
    record.emplace(*rows, 0, recognizer.names());
    recognizer.shape_of(*record);
    return true;
  } catch (const SettingsError&) {
    return true;
  } catch (const InputError&) {
    return !record && !is_below_folder;
  }
}

bool is_table_without_header(const InputFile& file, const FindOptions& options) {
  if (file.format != TokenFormat::kCsv && file.format != TokenFormat::kTsv) return false;
  try {
    const Recognizer recognizer(file.fields, options.text_key);
    container_of(file.format)->open(file.path, recognizer.columns());
    return false;
  } catch (const NoHeaderError&) {
    return true;
  }
}

bool holds_npy_ids(std::string_view start) {
  try {
    return read_npy_header(start).width > 0;
  } catch (const InputError&) {
    return false;
  }
}

// With `may_skip`, it gives nothing for a file that is neither text nor tokens, such as a picture.
std::optional<InputFile> identify(const std::string& path, const Source& source, const FindOptions& options,
                                  bool may_skip) {
  InputFile file{.path = path, .format = source.format, .fields = source.fields};
  const bool detect = source.format == TokenFormat::kDetect;
  if (!detect && !file.needs_tokenizer()) return file;
  std::string start;
  const bool is_pipe = fs::is_fifo(path) || fs::is_character_file(path);  // A pipe can be read only once.
  if (!is_pipe) {
    const DataFile stored(path);
    start = stored.read(0, std::min(stored.size(), kLookedAt));
    if (detect && (has_llmc_header(start) || index_beside(path))) return file;
    if (detect && has_npy_magic(start) && (!may_skip || holds_npy_ids(start))) return file;
    file.compressed = is_compressed(start) && !(detect && path.ends_with(".bin"));
    if (file.compressed) ByteStream(path).append_to(start.erase(), kLookedAt);
  }
  const std::string extension = inner_extension(path);
  const Container* container = find_container(extension, start);
  if (may_skip && container == nullptr && std::ranges::count(kDataExtensions, extension) == 0 &&
      (start.find('\0') != std::string::npos || start.starts_with("%PDF-"))) {
    return std::nullopt;
  }
  if (detect) {
    file.format = container != nullptr ? container->format : TokenFormat::kText;
    if (file.format == TokenFormat::kJsonArray && options.json_is_text && !file.compressed &&
        file.fields.empty() && !(starts_json_array(start) && starts_with_a_record(file, options, may_skip))) {
      file.format = TokenFormat::kText;
    }
    check_is_text(file, start);
  }
  if (file.holds_records() && start.starts_with("version https://git-lfs"))
    throw InputError(fmt::format("{}: this is only Git LFS's pointer to the data; run git lfs pull", path));
  // Either kind of JSON goes by the other's extension, too.
  const bool is_json = file.format == TokenFormat::kJsonl || file.format == TokenFormat::kJsonArray;
  if (is_json && (detect || !is_pipe))
    file.format = starts_json_array(start) ? TokenFormat::kJsonArray : TokenFormat::kJsonl;
  return file;
}

// Among notes or code, a table that holds no records is one more text. If there is nothing else, it is meant
// as records, and is refused when it is read.
void take_other_tables_as_text(FoundFiles& found, const FindOptions& options) {
  std::vector<InputFile*> tables;
  for (InputFile& file : found.files) {
    if (is_table_without_header(file, options)) tables.push_back(&file);
  }
  const bool has_text = std::ranges::count(found.files, TokenFormat::kText, &InputFile::format) > 0;
  if (tables.empty() || !has_text) return;
  for (InputFile* file : tables) file->format = TokenFormat::kText;
  found.notes.push_back(
      fmt::format("took {}{} as plain text, since no row names the columns of a record", tables[0]->path,
                  tables.size() > 1 ? " and " + with_commas(std::ssize(tables) - 1) + " more" : ""));
}

// A README beside Parquet or Arrow files describes them, as on the Hugging Face hub.
void leave_out_dataset_cards(std::vector<InputFile>& files, std::vector<LeftOut>& left_out) {
  const auto is_columnar = [](const InputFile& file) {
    return file.format == TokenFormat::kParquet || file.format == TokenFormat::kArrow;
  };
  if (std::ranges::none_of(files, is_columnar)) return;
  std::erase_if(files, [&](const InputFile& file) {
    if (fs::path(file.path).filename() != "README.md") return false;
    left_out.push_back({file.path, "a dataset's card"});
    return true;
  });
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

bool InputFile::holds_records() const { return container_of(format) != nullptr; }

std::string InputFile::after_path(int64_t place) const {
  const Container* container = container_of(format);
  const bool has_rows = container != nullptr && container->places == Container::Places::kRows;
  return (has_rows ? ": row " : ":") + std::to_string(place);
}

std::vector<std::pair<std::string, TokenFormat>> text_formats() {
  std::vector<std::pair<std::string, TokenFormat>> formats = {{"auto", TokenFormat::kDetect},
                                                              {"text", TokenFormat::kText}};
  for (const Container& container : containers()) formats.emplace_back(container.name, container.format);
  return formats;
}

std::string describe_formats(const std::vector<std::pair<std::string, TokenFormat>>& formats) {
  std::string text = formats.front().first;
  for (size_t i = 1; i < formats.size(); ++i)
    text += (i + 1 < formats.size() ? ", " : " or ") + formats[i].first;
  return text;
}

FoundFiles find_files(const Source& source, const FindOptions& options) {
  auto [paths, left_out, of_any_name] = search_files(source.path, options.avoided);
  FoundFiles found;
  if (source.format == TokenFormat::kDetect || source.format == TokenFormat::kArrow)
    found.notes =
        keep_saved_split(paths, options.is_validation ? SavedSplit::kValidation : SavedSplit::kTrain);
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
  for (const std::string& path : paths) {
    if (of_any_name && !lowercase(path).ends_with(extension)) {
      left_out.push_back({path, bare_ids ? "not a .bin file" : "not a list"});
    } else if (auto file = identify(path, source, options, of_any_name)) {
      found.files.push_back(std::move(*file));
    } else {
      left_out.push_back({path, "neither text nor tokens"});
    }
  }
  if (of_any_name && source.format == TokenFormat::kDetect) {
    leave_out_dataset_cards(found.files, left_out);
    if (source.fields.empty()) take_other_tables_as_text(found, options);
  }
  std::ranges::move(describe_left_out(left_out), std::back_inserter(found.notes));
  if (found.files.empty() && !left_out.empty())
    throw InputError(fmt::format("{}: it holds no data file; {}", source.path, fmt::join(found.notes, "; ")));
  if (found.files.empty()) {
    throw InputError(
        fmt::format("{}: {}; relative paths start at {}", source.path,
                    fs::is_directory(source.path) ? "this folder holds no file" : "no file matches",
                    fs::current_path().string()));
  }
  if (!source.fields.empty() && std::ranges::none_of(found.files, &InputFile::holds_records)) {
    throw InputError(
        fmt::format("{}: it has fields, but is not read as records; give it a format, such as jsonl or csv",
                    source.path));
  }
  if (of_any_name) found.notes.insert(found.notes.begin(), describe_kinds(found.files));
  for (std::string& note : found.notes) note.insert(0, source.path + ": ");
  return found;
}

}  // namespace trainer
