#include "trainer/tokenizer/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/companion_settings.h"
#include "trainer/tokenizer/encoder.h"
#include "trainer/tokenizer/pipeline.h"
#include "trainer/tokenizer/template_folder.h"

namespace trainer {
namespace {

constexpr int64_t kMaxFileBytes = 128 * kMebibyte;

void check_size(const std::filesystem::path& path, int64_t bytes) {
  if (bytes <= kMaxFileBytes) return;
  throw InputError(fmt::format("{}: it has {}, and the limit for a tokenizer's file is {}", path.string(),
                               byte_size(bytes), byte_size(kMaxFileBytes)));
}

std::optional<int32_t> find_end_token(const Pipeline& pipeline, const CompanionSettings& settings) {
  if (settings.end_token) return pipeline.added.at(*settings.end_token).id;
  // tokenizer.json itself does not say which it is.
  for (const char* name : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"}) {
    if (const auto added = pipeline.added.find(name); added != pipeline.added.end()) return added->second.id;
  }
  return std::nullopt;
}

}  // namespace

Tokenizer Tokenizer::bytes() {
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->is_bytes = true;
  pipeline->texts.reserve(256);
  for (int byte = 0; byte < 256; ++byte) pipeline->texts.emplace_back(1, static_cast<char>(byte));
  pipeline->special.resize(256);
  return Tokenizer(std::move(pipeline));
}

Tokenizer Tokenizer::open(const std::string& name, const Companions& files,
                          const std::filesystem::path& folder) {
  if (name == "bytes") return bytes();
  // A user may have named the file itself.
  const bool is_file = std::filesystem::is_regular_file(folder);
  const std::filesystem::path path = is_file ? folder : folder / name;
  const auto file = files.find(name);
  if (file == files.end())
    throw InputError(fmt::format("{}: the model's tokenizer is missing", path.string()));
  check_size(path, std::ssize(file->second));
  const CompanionSettings settings(files, path.parent_path());
  auto pipeline = std::make_shared<Pipeline>();
  try {
    *pipeline = read_pipeline(file->second, settings.listed_tokens);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }

  pipeline->end_token = find_end_token(*pipeline, settings);
  Ids& stops = pipeline->stop_tokens;
  if (pipeline->end_token) stops.push_back(*pipeline->end_token);
  for (const int64_t id : settings.stop_ids) {
    if (id >= 0 && id < std::ssize(pipeline->texts) && std::ranges::count(stops, id) == 0) {
      stops.push_back(static_cast<int32_t>(id));
    }
  }
  pipeline->digest = hash_of(file->second, static_cast<uint64_t>(pipeline->end_token.value_or(kNoToken)));
  pipeline->digest ^= pipeline->listed_digest.value_or(0);
  return Tokenizer(std::move(pipeline));
}

bool Tokenizer::is_bytes() const { return pipeline_->is_bytes; }
int64_t Tokenizer::size() const { return std::ssize(pipeline_->texts); }
uint64_t Tokenizer::digest() const { return pipeline_->digest; }
bool Tokenizer::is_special(int32_t id) const { return id >= 0 && id < size() && pipeline_->special[id]; }
std::optional<int32_t> Tokenizer::end_token() const { return pipeline_->end_token; }
const Ids& Tokenizer::stop_tokens() const { return pipeline_->stop_tokens; }

std::optional<int32_t> Tokenizer::added_token(std::string_view text) const {
  const auto found = pipeline_->added.find(text);
  return found == pipeline_->added.end() ? std::nullopt : std::optional(found->second.id);
}

Ids Tokenizer::encode(std::string_view text, bool framed) const {
  Encoder encoder(*this);
  Ids ids;
  encoder.append(text, ids);
  if (!framed) return ids;
  const Ids& start = pipeline_->before;
  if (std::ranges::mismatch(start, ids).in1 != start.end())
    ids.insert(ids.begin(), start.begin(), start.end());
  encoder.end_text(ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool with_special) const {
  StreamDecoder decoder(*this, with_special);
  std::string text;
  for (const int32_t id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

std::string StreamDecoder::push(int32_t id) {
  if (id < 0 || id >= tokenizer_.size() || (!with_special_ && tokenizer_.is_special(id))) return "";
  std::string_view text = tokenizer_.pipeline().texts[id];
  if (!started_ && tokenizer_.pipeline().drops_first_space && text.starts_with(' ')) text.remove_prefix(1);
  started_ = true;
  pending_ += text;
  return take_valid_utf8(pending_, false);
}

std::string StreamDecoder::finish() { return take_valid_utf8(pending_, true); }

Companions read_tokenizer_files(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  const auto read = [](const fs::path& file) {
    const MappedFile mapped(file);
    check_size(file, std::ssize(mapped.bytes()));
    return std::string(mapped.bytes());
  };
  const fs::path main = fs::is_directory(path) ? path / "tokenizer.json" : path;
  if (!fs::exists(main)) {
    throw InputError(
        fmt::format("{}: no such file; a tokenizer is bytes, a tokenizer.json, or a folder that holds one",
                    main.string()));
  }
  Companions files = {{"tokenizer.json", read(main)}};
  if (main.filename() != "tokenizer.json") return files;  // Its neighbours may be another model's.
  for (const char* name : kCompanionNames) {
    const fs::path file = main.parent_path() / name;
    if (!files.contains(name) && fs::exists(file)) files[name] = read(file);
  }
  gather_chat_templates(main.parent_path(), files);
  return files;
}

}  // namespace trainer
