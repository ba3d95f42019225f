#include "trainer/data/token_file.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"

namespace trainer {
namespace {

constexpr size_t kLlmcHeaderBytes = 1024;

struct LlmcKind {
  int32_t magic;
  int32_t version;
  int64_t width;
};
constexpr std::array<LlmcKind, 2> kLlmcKinds = {{{20240520, 1, 2}, {20240801, 7, 4}}};
constexpr int32_t kLlmcEvaluationMagic = 20240522;

int64_t width_of(TokenFormat format) {
  if (format == TokenFormat::kUint32) return 4;
  return format == TokenFormat::kUint16 ? 2 : 1;
}

std::vector<std::string> expand(const std::string& pattern) {
  if (std::filesystem::exists(pattern) || pattern.find_first_of("*?[") == std::string::npos) return {pattern};
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  std::erase_if(paths, [](const std::string& path) { return std::filesystem::is_directory(path); });
  if (paths.empty()) {
    throw InputError(fmt::format("{}: no file matches; relative paths start at {}", pattern,
                                 std::filesystem::current_path().string()));
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

TokenFile::TokenFile(std::string path, TokenFormat format)
    : path_(std::move(path)), file_(path_), tokens_(file_.bytes()), width_(width_of(format)) {
  if (format == TokenFormat::kText || read_llmc_header(format)) return;
  if (format == TokenFormat::kDetect) check_is_plain_text();
  if (std::ssize(tokens_) % width_ != 0) {
    throw InputError(fmt::format("{}: {} bytes are not a whole number of uint{} tokens; check its format",
                                 path_, with_commas(std::ssize(tokens_)), 8 * width_));
  }
}

bool TokenFile::read_llmc_header(TokenFormat format) {
  struct {
    int32_t magic;
    int32_t version;
    uint32_t count;
  } header{};
  if (tokens_.size() < sizeof header) return false;
  std::memcpy(&header, tokens_.data(), sizeof header);
  if (header.magic == kLlmcEvaluationMagic) {
    throw InputError(fmt::format("{}: this is an llm.c evaluation file, not a shard of tokens", path_));
  }
  const auto* kind = std::ranges::find(kLlmcKinds, header.magic, &LlmcKind::magic);
  if (kind == kLlmcKinds.end()) return false;
  if (header.version != kind->version) {
    throw InputError(fmt::format("{}: llm.c shard version {} is unknown; expected {}", path_, header.version,
                                 kind->version));
  }
  if (format != TokenFormat::kDetect && width_ != kind->width) {
    throw InputError(
        fmt::format("{}: its llm.c header says uint{}, but the config says uint{}; leave format out", path_,
                    8 * kind->width, 8 * width_));
  }
  width_ = kind->width;
  const int64_t expected = int64_t{kLlmcHeaderBytes} + header.count * width_;
  if (std::ssize(tokens_) != expected) {
    throw InputError(fmt::format(
        "{}: its llm.c header promises {} tokens in {} bytes, but it has {} bytes; copy it again", path_,
        with_commas(header.count), with_commas(expected), with_commas(std::ssize(tokens_))));
  }
  tokens_.remove_prefix(kLlmcHeaderBytes);
  return true;
}

// Any file can be read as bytes, so a file of another kind would train without complaint, on nonsense.
void TokenFile::check_is_plain_text() const {
  const std::string extension = lowercase(std::filesystem::path(path_).extension().string());
  if (tokens_.starts_with("\x1f\x8b") || tokens_.starts_with("\x28\xb5\x2f\xfd") ||
      tokens_.starts_with("\xfd\x37\x7a\x58\x5a") || tokens_.starts_with("PK\x03\x04")) {
    throw InputError(fmt::format("{}: this file is compressed; unpack it first", path_));
  }
  if (extension == ".jsonl" || extension == ".ndjson") {
    throw InputError(
        fmt::format("{0}: JSONL is not supported; extract its text, or train on the raw bytes with {{path: "
                    "{0}, format: text}}",
                    path_));
  }
  if (extension != ".bin" && (tokens_.starts_with("\xff\xfe") || tokens_.starts_with("\xfe\xff"))) {
    throw InputError(fmt::format("{}: this text is UTF-16; save it as UTF-8", path_));
  }
  if (extension == ".bin" || tokens_.substr(0, 65536).find('\0') != std::string_view::npos) {
    throw InputError(
        fmt::format("{0}: a token file with no header needs its width: write {{path: {0}, format: uint16}}, "
                    "or uint32, or "
                    "text to read it as bytes",
                    path_));
  }
}

Fingerprint TokenFile::fingerprint() const {
  // Large files are sampled, so that start-up does not grow with the corpus.
  constexpr size_t kWholeUpTo = 64 * kMebibyte;
  constexpr size_t kSamples = 16;
  constexpr size_t kSampleBytes = 4096;
  uint64_t hash = 0;
  if (tokens_.size() <= kWholeUpTo) {
    hash = hash_of(tokens_);
  } else {
    for (size_t i = 0; i <= kSamples; ++i) {
      const size_t start = (tokens_.size() - kSampleBytes) * i / kSamples;
      hash = hash_of(tokens_.substr(start, kSampleBytes), hash);
    }
  }
  return {path_, size(), hash_text(hash)};
}

void TokenFile::read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const {
  ensure(offset >= 0 && offset + std::ssize(tokens) <= size(), "a read lies outside its token file");
  const auto copy = [&]<typename Stored>(Stored id) {
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      std::memcpy(&id, tokens_.data() + (offset + i) * int64_t{sizeof id}, sizeof id);
      if (std::cmp_greater_equal(id, vocab_size)) {
        throw InputError(fmt::format(
            "{}: token {} at offset {} is outside the model's {} ids; was it made with another tokenizer?",
            path_, id, with_commas(offset + i), with_commas(vocab_size)));
      }
      tokens[i] = static_cast<int32_t>(id);
    }
  };
  if (width_ == 1) copy(uint8_t{});
  if (width_ == 2) copy(uint16_t{});
  if (width_ == 4) copy(uint32_t{});
}

TokenFiles open_token_files(const std::vector<Source>& sources) {
  TokenFiles files;
  for (const Source& source : sources) {
    for (const std::string& path : expand(source.path)) {
      if (std::filesystem::is_directory(path)) {
        throw InputError(fmt::format("{}: this is a folder; name its files, as in \"{}\"", path,
                                     (std::filesystem::path(path) / "*.txt").string()));
      }
      files.push_back(std::make_shared<const TokenFile>(path, source.format));
    }
  }
  return files;
}

}  // namespace trainer
