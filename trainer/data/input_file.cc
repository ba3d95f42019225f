#include "trainer/data/input_file.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "core/text.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/token_file.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> expand(const std::string& pattern) {
  if (!fs::is_regular_file(pattern) && fs::exists(pattern + ".idx")) return {pattern + ".bin"};
  if (fs::exists(pattern) || pattern.find_first_of("*?[") == std::string::npos) return {pattern};
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  std::erase_if(paths, [](const std::string& path) { return fs::is_directory(path); });
  if (paths.empty()) {
    throw InputError(
        fmt::format("{}: no file matches; relative paths start at {}", pattern, fs::current_path().string()));
  }
  return paths;
}

// What comes before ".gz" or ".zst", if the name ends so.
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
  if (!named_binary && (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))) {
    throw InputError(fmt::format("{}: this text is UTF-16; save it as UTF-8", file.path));
  }
  if (file.format == TokenFormat::kJsonl || (!named_binary && start.find('\0') == std::string_view::npos))
    return;
  if (file.compressed)
    throw InputError(fmt::format("{}: this is compressed, and not text; unpack it first", file.path));
  throw InputError(
      fmt::format("{0}: a token file with no header needs its width: write {{path: {0}, format: uint16}}, "
                  "or uint32, or text to read it as text",
                  file.path));
}

InputFile identify(const std::string& path, TokenFormat format, bool json_is_text) {
  if (fs::is_directory(path)) {
    throw InputError(fmt::format("{}: this is a folder; name its files, as in \"{}\"", path,
                                 (fs::path(path) / "*.txt").string()));
  }
  InputFile file{path, format};
  const bool detect = format == TokenFormat::kDetect;
  if (!detect && !file.needs_tokenizer()) return file;
  std::string start;
  if (!fs::is_fifo(path) && !fs::is_character_file(path)) {  // A pipe can be read only once.
    constexpr size_t kLookedAt = 65536;
    start = MappedFile(path).bytes().substr(0, kLookedAt);
    if (detect && (has_llmc_header(start) || index_beside(path))) return file;
    file.compressed = is_compressed(start) && !(detect && path.ends_with(".bin"));
    if (file.compressed) ByteStream(path).append_to(start.erase(), kLookedAt);
  }
  if (!detect) return file;
  const std::string extension = inner_extension(path);
  const bool lines = extension == ".jsonl" || extension == ".ndjson" ||
                     (extension == ".json" && (file.compressed || !json_is_text));
  file.format = lines ? TokenFormat::kJsonl : TokenFormat::kText;
  check_is_text(file, start);
  return file;
}

}  // namespace

std::vector<InputFile> find_files(const Source& source, bool json_is_text) {
  std::vector<std::string> paths = expand(source.path);
  for (std::string& path : paths) {
    if (path.ends_with(".idx") && source.format != TokenFormat::kText)
      path.replace(path.size() - 3, 3, "bin");
  }
  std::ranges::sort(paths);
  paths.erase(std::ranges::unique(paths).begin(), paths.end());
  std::vector<InputFile> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(identify(path, source.format, json_is_text));
  return files;
}

}  // namespace trainer
