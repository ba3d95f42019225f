#include "trainer/speech/alphabet.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/utf8.h"
#include "trainer/speech/field_file.h"

namespace trainer {
namespace {

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), part.size() + separator.size()));
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

void check_encoding(const std::string& path, int64_t line, LineFields fields) {
  for (const std::string_view field : fields) {
    if (find_invalid_utf8(field) == std::string_view::npos) continue;
    throw InputError(fmt::format("{}:{}: this is not valid UTF-8; save the file as UTF-8", path, line));
  }
}

}  // namespace

void Lexicon::read(const std::string& path) {
  for_each_line(path, [&](int64_t line, LineFields fields) {
    check_encoding(path, line, fields);
    if (fields.size() < 2) {
      throw InputError(fmt::format("{}:{}: {} has no spelling; a line is a word and then its tokens", path,
                                   line, excerpt(fields[0])));
    }
    spellings_.try_emplace(std::string(fields[0]), fields.begin() + 1, fields.end());
  });
  if (spellings_.empty()) throw InputError(fmt::format("{}: the lexicon is empty", path));
}

std::vector<std::string_view> Lexicon::spell(std::string_view transcript) const {
  std::vector<std::string_view> tokens;
  for (std::string_view word : split(transcript, " ")) {
    if (const auto found = spellings_.find(word); found != spellings_.end()) {
      tokens.insert(tokens.end(), found->second.begin(), found->second.end());
      continue;
    }
    for (; !word.empty(); word.remove_prefix(tokens.back().size())) {
      tokens.push_back(word.substr(0, character_size(word.front())));
    }
    tokens.emplace_back(separator_);
  }
  return tokens;
}

std::vector<std::string> read_tokens(const std::string& path) {
  std::vector<std::string> tokens;
  std::unordered_map<std::string, int64_t> lines;
  for_each_line(path, [&](int64_t line, LineFields fields) {
    check_encoding(path, line, fields);
    if (fields.size() > 1) {
      throw InputError(fmt::format("{}:{}: this line has {} fields; write one token on each line", path, line,
                                   fields.size()));
    }
    if (const auto [first, is_new] = lines.emplace(fields[0], line); !is_new) {
      throw InputError(fmt::format("{}:{}: the token {} is already on line {}; remove one", path, line,
                                   excerpt(fields[0]), first->second));
    }
    tokens.emplace_back(fields[0]);
  });
  if (tokens.empty()) throw InputError(fmt::format("{}: there is no token; write one on each line", path));
  return tokens;
}

Alphabet::Alphabet(std::vector<std::string> tokens, std::string separator)
    : tokens_(std::move(tokens)), separator_(std::move(separator)) {
  for (int32_t id = 0; id < blank(); ++id) ids_.emplace(tokens_[id], id);
}

std::vector<int32_t> Alphabet::encode(std::span<const std::string_view> spelling) const {
  std::vector<int32_t> ids;
  ids.reserve(spelling.size());
  for (const std::string_view token : spelling) {
    if (const auto found = ids_.find(std::string(token)); found != ids_.end()) {
      ids.push_back(found->second);
    } else if (token != separator_ || ids.size() + 1 < spelling.size()) {
      throw InputError(
          fmt::format("{}{} is not one of the model's {} tokens; correct the transcript, or list it in "
                      "speech.tokens",
                      token == separator_ ? "the word separator " : "", excerpt(token), blank()));
    }
  }
  return ids;
}

std::vector<int32_t> Alphabet::collapse(std::span<const int32_t> path) const {
  std::vector<int32_t> ids;
  std::ranges::unique_copy(path, std::back_inserter(ids));
  std::erase(ids, blank());
  return ids;
}

std::span<const int32_t> Alphabet::trim(std::span<const int32_t> ids) const {
  while (!ids.empty() && tokens_.at(ids.front()) == separator_) ids = ids.subspan(1);
  while (!ids.empty() && tokens_.at(ids.back()) == separator_) ids = ids.first(ids.size() - 1);
  return ids;
}

std::vector<std::string> Alphabet::words(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += tokens_.at(id);
  const std::vector<std::string_view> parts = split(text, separator_);
  return {parts.begin(), parts.end()};
}

}  // namespace trainer
