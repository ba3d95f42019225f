#include "trainer/data/token_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "trainer/data/packed_array.h"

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

}  // namespace

bool has_llmc_header(std::string_view start) {
  if (start.size() < 3 * sizeof(int32_t)) return false;
  const auto magic = value_at<int32_t>(start, 0);
  return magic == kLlmcEvaluationMagic || std::ranges::count(kLlmcKinds, magic, &LlmcKind::magic) > 0;
}

std::optional<std::string> index_beside(const std::string& path) {
  if (!path.ends_with(".bin")) return std::nullopt;
  std::string index = path.substr(0, path.size() - 3) + "idx";
  return std::filesystem::exists(index) ? std::optional(std::move(index)) : std::nullopt;
}

TokenFile::TokenFile(std::string path, TokenFormat format)
    : name_(std::move(path)), file_(name_), tokens_(file_.bytes()), type_{width_of(format)} {
  if (format == TokenFormat::kText || read_index(format) || read_llmc_header(format)) return;
  if (format == TokenFormat::kDetect)
    throw InputError(fmt::format("{}: its header or its index is missing", name_));
  if (std::ssize(tokens_) % type_.width != 0) {
    throw InputError(fmt::format("{}: {} bytes are not a whole number of uint{} tokens; check its format",
                                 name_, with_commas(std::ssize(tokens_)), 8 * type_.width));
  }
  delimiter_ = Delimiter::kEnds;
}

void TokenFile::stand_for(std::string name, std::string digest) {
  name_ = std::move(name);
  digest_ = std::move(digest);
}

bool TokenFile::read_index(TokenFormat format) {
  const std::optional<std::string> path = index_beside(name_);
  if (!path) return false;
  const bool detect = format == TokenFormat::kDetect;
  if (!detect && !MappedFile(*path).bytes().starts_with(kMegatronMagic)) return false;  // Another program's.
  index_.emplace(*path, std::ssize(tokens_));
  if (!detect && type_.width != index_->type().width) {
    throw InputError(fmt::format("{}: its index says {} bits, but the config says uint{}; leave format out",
                                 name_, 8 * index_->type().width, 8 * type_.width));
  }
  type_ = index_->type();
  return true;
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
    throw InputError(fmt::format("{}: this is an llm.c evaluation file, not a shard of tokens", name_));
  }
  const auto* kind = std::ranges::find(kLlmcKinds, header.magic, &LlmcKind::magic);
  if (kind == kLlmcKinds.end()) return false;
  if (header.version != kind->version) {
    throw InputError(fmt::format("{}: llm.c shard version {} is unknown; expected {}", name_, header.version,
                                 kind->version));
  }
  if (format != TokenFormat::kDetect && type_.width != kind->width) {
    throw InputError(
        fmt::format("{}: its llm.c header says uint{}, but the config says uint{}; leave format out", name_,
                    8 * kind->width, 8 * type_.width));
  }
  type_.width = kind->width;
  const int64_t expected = int64_t{kLlmcHeaderBytes} + header.count * type_.width;
  if (std::ssize(tokens_) != expected) {
    throw InputError(fmt::format(
        "{}: its llm.c header promises {} tokens in {} bytes, but it has {} bytes; copy it again", name_,
        with_commas(header.count), with_commas(expected), with_commas(std::ssize(tokens_))));
  }
  tokens_.remove_prefix(kLlmcHeaderBytes);
  delimiter_ = Delimiter::kStarts;
  return true;
}

Fingerprint TokenFile::fingerprint() const {
  if (!digest_.empty()) return {name_, size(), digest_};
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
  return {name_, size(), hash_text(hash)};
}

void TokenFile::read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const {
  ensure(offset >= 0 && offset + std::ssize(tokens) <= size(), "a read lies outside its token file");
  const auto copy = [&]<typename Stored>(Stored /*type*/) {
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const int64_t id{value_at<Stored>(tokens_, offset + i)};
      if (id < 0 || id >= vocab_size) {
        throw InputError(fmt::format(
            "{}: token {} at offset {} is outside the model's {} ids; was it made with another tokenizer?",
            name_, id, with_commas(offset + i), with_commas(vocab_size)));
      }
      tokens[i] = static_cast<int32_t>(id);
    }
  };
  if (type_.width == 1) type_.is_signed ? copy(int8_t{}) : copy(uint8_t{});
  if (type_.width == 2) type_.is_signed ? copy(int16_t{}) : copy(uint16_t{});
  if (type_.width == 4) type_.is_signed ? copy(int32_t{}) : copy(uint32_t{});
  if (type_.width == 8) copy(int64_t{});
}

void TokenFile::check_ids(int64_t offset, int64_t count, int64_t vocab_size) const {
  std::vector<int32_t> block(static_cast<size_t>(std::min<int64_t>(count, 65536)));
  for (int64_t done = 0; done < count; done += std::ssize(block)) {
    read(offset + done,
         std::span(block).first(static_cast<size_t>(std::min(std::ssize(block), count - done))), vocab_size);
  }
}

}  // namespace trainer
