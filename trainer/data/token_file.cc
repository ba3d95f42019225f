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
#include "trainer/data/containers/npy.h"
#include "trainer/data/packed_array.h"

namespace trainer {
namespace {

constexpr int64_t kLlmcHeaderBytes = 1024;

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
    : name_(std::move(path)),
      file_(std::make_shared<const DataFile>(name_)),
      bytes_(file_->size()),
      type_{width_of(format)} {
  if (format != TokenFormat::kText && !read_index(format) && !read_llmc_header(format) && !read_npy(format)) {
    if (format == TokenFormat::kDetect)
      throw InputError(fmt::format("{}: its header or its index is missing", name_));
    if (bytes_ % type_.width != 0) {
      throw InputError(fmt::format("{}: {} bytes are not a whole number of uint{} tokens; check its format",
                                   name_, with_commas(bytes_), 8 * type_.width));
    }
    delimiter_ = Delimiter::kEnds;
  }
  digest_ = hash_tokens();
}

TokenFile::TokenFile(std::shared_ptr<const DataFile> ids, std::shared_ptr<const DataFile> index,
                     std::string name, uint64_t digest)
    : name_(std::move(name)), file_(std::move(ids)), bytes_(file_->size()), digest_(digest) {
  type_ = index_.emplace(std::move(index), bytes_).type();
}

TokenFile TokenFile::document(int64_t number, std::string name, uint64_t digest) const {
  ensure(index_ && number < index_->documents(), "a token file lacks a document");
  TokenFile part = *this;
  part.name_ = std::move(name);
  part.start_ = index_->document_start(number) * type_.width;
  part.bytes_ = index_->document_start(number + 1) * type_.width - part.start_;
  part.index_.reset();
  part.digest_ = digest;
  return part;
}

bool TokenFile::read_index(TokenFormat format) {
  const std::optional<std::string> path = index_beside(name_);
  if (!path) return false;
  const bool detect = format == TokenFormat::kDetect;
  const auto file = std::make_shared<const DataFile>(*path);
  if (!detect && file->read(0, std::min(file->size(), std::ssize(kMegatronMagic))) != kMegatronMagic)
    return false;  // The .idx belongs to another program.
  index_.emplace(file, bytes_);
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
  if (bytes_ < int64_t{sizeof header}) return false;
  std::memcpy(&header, file_->read(0, sizeof header).data(), sizeof header);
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
  const int64_t expected = kLlmcHeaderBytes + header.count * type_.width;
  if (bytes_ != expected) {
    throw InputError(
        fmt::format("{}: its llm.c header promises {} tokens in {} bytes, but it has {} bytes; copy it again",
                    name_, with_commas(header.count), with_commas(expected), with_commas(bytes_)));
  }
  start_ = kLlmcHeaderBytes;
  bytes_ -= start_;
  delimiter_ = Delimiter::kStarts;
  return true;
}

bool TokenFile::read_npy(TokenFormat format) {
  const std::string start = file_->read(0, std::min(bytes_, kMaxNpyHeaderBytes));
  if (!has_npy_magic(start)) return false;
  NpyHeader header;
  try {
    header = read_npy_header(start);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", name_, error.what()));
  }
  if (format != TokenFormat::kDetect && type_.width != header.width) {
    throw InputError(
        fmt::format("{}: its .npy header says {} bits, but the config says uint{}; leave format out", name_,
                    8 * header.width, 8 * type_.width));
  }
  const int64_t expected = header.size + header.count * header.width;
  if (bytes_ != expected) {
    throw InputError(
        fmt::format("{}: its .npy header promises {} tokens in {} bytes, but it has {} bytes; copy it again",
                    name_, with_commas(header.count), with_commas(expected), with_commas(bytes_)));
  }
  type_ = {header.width, header.is_signed};
  start_ = header.size;
  bytes_ -= start_;
  delimiter_ = Delimiter::kEnds;
  return true;
}

// Large files are sampled, so that start-up does not grow with the corpus.
uint64_t TokenFile::hash_tokens() const {
  constexpr int64_t kSamples = 16;
  constexpr int64_t kSampleBytes = 4096;
  if (bytes_ <= kSmallFileBytes) {
    const std::string contents = file_->read(0, file_->size());
    file_->set_digest(digest_of_contents(contents));
    if (index_) index_->file()->digest();  // With its digest known, the index may be touched.
    return hash_of(std::string_view(contents).substr(start_));
  }
  uint64_t hash = 0;
  for (int64_t i = 0; i <= kSamples; ++i)
    hash = hash_of(file_->read(start_ + (bytes_ - kSampleBytes) * i / kSamples, kSampleBytes), hash);
  return hash;
}

Fingerprint TokenFile::fingerprint() const { return {name_, size(), hash_text(digest_)}; }

DataFiles TokenFile::files() const { return index_ ? DataFiles{file_, index_->file()} : DataFiles{file_}; }

void TokenFile::read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const {
  ensure(offset >= 0 && offset + std::ssize(tokens) <= size(), "a read lies outside its token file");
  const std::string bytes = file_->read(start_ + offset * type_.width, std::ssize(tokens) * type_.width);
  const auto copy = [&]<typename Stored>(Stored /*type*/) {
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const int64_t id{value_at<Stored>(bytes, i)};
      if (id < 0 || id >= vocab_size) {
        throw InputError(fmt::format(
            "{}: token {} at offset {} is outside the model's {} ids; was it made with another tokenizer? "
            "If the token is new, name it in model.add_tokens, or set model.vocab_size to the tokenizer's "
            "size",
            name_, id, with_commas(offset + i), with_commas(vocab_size)));
      }
      tokens[i] = static_cast<int32_t>(id);
    }
  };
  const auto is = [&](int64_t width, bool is_signed) {
    return type_.width == width && type_.is_signed == is_signed;
  };
  if (is(1, true)) copy(int8_t{});
  if (is(1, false)) copy(uint8_t{});
  if (is(2, true)) copy(int16_t{});
  if (is(2, false)) copy(uint16_t{});
  if (is(4, true)) copy(int32_t{});
  if (is(4, false)) copy(uint32_t{});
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
