#include "trainer/tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <charconv>

#include "core/error.h"
#include "core/hash.h"
#include "core/json/builder.h"
#include "core/json/json.h"
#include "core/utf8.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer {
namespace {

constexpr uint64_t kMaxIds = 1 << 22;
constexpr size_t kMaxAddedTokenBytes = 1024;  // The search for one may start at every byte of a text.

// A byte-level vocabulary spells a printable byte as itself, and each other as the next character from
// U+0100.
constexpr auto kCharacterOfByte = [] {
  std::array<int16_t, 256> characters{};
  int16_t next = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    characters.at(byte) = printable ? byte : next++;
  }
  return characters;
}();

// A character that spells no byte has -1.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 324> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes.at(kCharacterOfByte.at(byte)) = byte;
  return bytes;
}();

// Appends the bytes that a token stands for. Returns false for a token outside the byte-level alphabet, which
// no word can hold.
bool append_bytes(std::string_view token, bool byte_level, std::string& bytes) {
  if (!byte_level) {
    bytes += token;
    return true;
  }
  for (; !token.empty(); token.remove_prefix(character_size(token[0]))) {
    const auto lead = static_cast<uint8_t>(token[0]);
    if (lead >= 0xe0) return false;
    const size_t character = lead < 0x80 ? lead : (lead & 0x1fU) << 6 | (token[1] & 0x3f);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return false;
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return true;
}

// Returns the byte that a fallback token stands for: "<0x0A>" is a line feed.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

std::string decoded(std::string_view token, bool byte_level) {
  std::string text;
  if (byte_level) return append_bytes(token, true, text) ? text : std::string(token);
  if (const auto byte = fallback_byte(token)) return {*byte};
  append_replaced(token, "\u2581", " ", text);
  return text;
}

// Builds the tree of a tokenizer.json, but diverts the entries of model.vocab and model.merges to BpeLists.
class BpeJsonBuilder : private JsonBuilder<UnorderedJson> {
 public:
  explicit BpeJsonBuilder(BpeLists& lists) : lists_(lists) {}

  using JsonBuilder::binary;
  using JsonBuilder::fault;
  using JsonBuilder::key;
  using JsonBuilder::parse_error;
  using JsonBuilder::take_tree;

  bool null() { return tree().null(); }
  bool boolean(bool value) { return tree().boolean(value); }
  bool number_integer(int64_t value) { return tree().number_integer(value); }
  bool number_float(double value, const std::string& text) { return tree().number_float(value, text); }

  bool number_unsigned(uint64_t value) {
    if (list_ != List::kVocabulary) return tree().number_unsigned(value);
    lists_.tokens.add(last_key());
    lists_.ids.push_back(value);
    return true;
  }

  // A merge is either a pair of strings, or one string with a space between the two tokens.
  bool string(std::string& value) {
    if (list_ == List::kPair) {
      lists_.merges.add(value);
      return true;
    }
    if (list_ != List::kMerges) return tree().string(value);
    const size_t space = value.find(' ');
    if (space == std::string::npos) refuse_entry();
    lists_.merges.add(std::string_view(value).substr(0, space));
    lists_.merges.add(std::string_view(value).substr(space + 1));
    return true;
  }

  bool start_object(size_t size) {
    if (depth() == 1) in_model_ = last_key() == "model";
    return tree().start_object(size) && enter("vocab", List::kVocabulary);
  }

  bool end_object() {
    list_ = List::kNone;
    return tree().end_object();
  }

  bool start_array(size_t size) {
    if (depth() == 1) in_model_ = false;
    if (list_ != List::kMerges) return tree().start_array(size) && enter("merges", List::kMerges);
    list_ = List::kPair;
    pair_start_ = lists_.merges.size();
    return true;
  }

  bool end_array() {
    if (list_ != List::kPair) {
      list_ = List::kNone;
      return tree().end_array();
    }
    if (lists_.merges.size() != pair_start_ + 2) refuse_entry();
    list_ = List::kMerges;
    return true;
  }

 private:
  enum class List : uint8_t { kNone, kVocabulary, kMerges, kPair };

  // Inside one of the two lists, a value that would go to the tree is a malformed entry.
  JsonBuilder& tree() {
    if (list_ != List::kNone) refuse_entry();
    return *this;
  }

  bool enter(std::string_view name, List list) {
    if (in_model_ && depth() == 3 && last_key() == name) list_ = list;
    return true;
  }

  [[noreturn]] void refuse_entry() const {
    if (list_ == List::kVocabulary) {
      throw InputError(fmt::format("the id of {} in model.vocab is not a whole number", excerpt(last_key())));
    }
    const size_t index = (list_ == List::kPair ? pair_start_ : lists_.merges.size()) / 2;
    throw InputError(fmt::format("model.merges[{}] is not a pair of tokens", index));
  }

  BpeLists& lists_;
  bool in_model_ = false;
  List list_ = List::kNone;
  size_t pair_start_ = 0;
};

class VocabularyReader {
 public:
  VocabularyReader(const BpeLists& lists, Pipeline& pipeline)
      : lists_(lists),
        pipeline_(pipeline),
        bpe_(pipeline.bpe),
        by_name_(lists.ids.size()),
        next_id_(lists.ids.size()) {}

  void read_tokens() {
    if (lists_.ids.empty()) throw InputError("model.vocab must map tokens to ids, and has none");
    bpe_.tokens = TokenTable(lists_.ids.size());
    std::string bytes;
    for (size_t i = 0; i < lists_.ids.size(); ++i) {
      const std::string_view token = lists_.tokens[i];
      const int32_t id = claim(lists_.ids[i], token);
      if (!by_name_.insert(token, id))
        throw InputError(fmt::format("model.vocab has {} twice", excerpt(token)));
      bytes.clear();
      if (append_bytes(token, bpe_.byte_level, bytes)) bpe_.tokens.insert(bytes, id);
      pipeline_.texts[id] = decoded(token, bpe_.byte_level);
    }
  }

  void read_bytes() {
    for (int byte = 0; byte < 256; ++byte) {
      const std::string itself(1, static_cast<char>(byte));
      const std::string name = fmt::format("<0x{:02X}>", byte);
      bpe_.byte_ids.at(byte) = bpe_.tokens.find(bpe_.byte_level ? itself : name);
      if (!bpe_.byte_level && bpe_.byte_ids.at(byte) == kNoToken && bpe_.tokens.find(itself) == kNoToken) {
        throw InputError(fmt::format("model.byte_fallback is set, but model.vocab lacks {}", name));
      }
    }
  }

  void read_merges() {
    bpe_.merges = MergeTable(lists_.merges.size() / 2);
    std::string joined;
    for (size_t rank = 0; rank < lists_.merges.size() / 2; ++rank) {
      const std::string_view left = lists_.merges[2 * rank];
      const std::string_view right = lists_.merges[2 * rank + 1];
      joined.assign(left).append(right);
      const auto id_of = [&](std::string_view token) {
        const int32_t id = by_name_.find(token);
        if (id != kNoToken && !token.empty()) return id;
        throw InputError(
            fmt::format("model.merges[{}] needs {}, which is not in model.vocab", rank, excerpt(token)));
      };
      bpe_.merges.insert({id_of(left), id_of(right), static_cast<int32_t>(rank), id_of(joined)});
      if (!bpe_.byte_level) add_seam(left, right);
    }
  }

  void read_unknown(const UnorderedJson& model) {
    if (json_field(model, "unk_token").is_null()) return;
    // An unknown token that the vocabulary lacks matters only to a text that needs it, and is then dropped
    // like any unknown byte.
    bpe_.unknown = by_name_.find(string_field(model, "unk_token"));
    bpe_.fuse_unknown = bool_field(model, "fuse_unk", false);
  }

  void read_added(const UnorderedJson::array_t& entries) {
    for (const UnorderedJson& entry : entries) {
      const AddedToken token = read_added_token(entry);
      if (token.text.empty() || pipeline_.added.contains(token.text)) continue;
      if (const int32_t id = add(token); json_field(entry, "id") != id) {
        throw InputError(
            fmt::format("added token {} must have id {}, to agree with model.vocab and the tokens before it",
                        excerpt(token.text), id));
      }
    }
  }

  void add_listed(const ListedToken& listed) {
    const AddedToken& token = listed.token;
    const auto known = pipeline_.added.find(token.text);
    if (token.text.empty() || (known != pipeline_.added.end() && !listed.overrides)) return;
    const auto options = [](const AddedToken& of) {
      return fmt::format("{:d}{:d}{:d}{:d}", of.normalized, of.single_word, of.strips_left, of.strips_right);
    };
    if (known == pipeline_.added.end() || options(known->second) != options(token))
      pipeline_.listed_digest = hash_of(options(token) + token.text, pipeline_.listed_digest.value_or(0));
    add(token);
  }

  void make_finders() {
    std::array<std::vector<AddedToken>, 2> groups;
    for (const auto& [text, token] : pipeline_.added) {
      AddedToken& sought = groups.at(token.normalized ? 1 : 0).emplace_back(token);
      if (token.normalized) sought.text = normalized(text);
    }
    pipeline_.raw_added = AddedTokenFinder(std::move(groups[0]));
    pipeline_.normalized_added = AddedTokenFinder(std::move(groups[1]));
  }

 private:
  // Either side of a merge may end in a token that stands for a byte, or in the same six characters as text.
  void add_seam(std::string_view left, std::string_view right) {
    const std::optional<char> byte_before =
        fallback_byte(left.substr(left.size() - std::min<size_t>(left.size(), 6)));
    const std::optional<char> byte_after = fallback_byte(right.substr(0, 6));
    for (const char before : {left.back(), byte_before.value_or(left.back())}) {
      for (const char after : {right[0], byte_after.value_or(right[0])}) bpe_.seams.add_bytes(before, after);
    }
    if (byte_before || byte_after) bpe_.seams.add_all_characters();
    bpe_.seams.add_characters(left, right);
  }

  // Returns the token's id: the one that it has already, or else the next free one.
  int32_t add(AddedToken token) {
    if (token.text.size() > kMaxAddedTokenBytes) {
      throw InputError(fmt::format("added token {} has {} bytes, and the limit is {}", excerpt(token.text),
                                   token.text.size(), kMaxAddedTokenBytes));
    }
    const auto known = pipeline_.added.find(token.text);
    token.id = known != pipeline_.added.end() ? known->second.id : by_name_.find(token.text);
    if (token.id == kNoToken) {
      token.id = claim(next_id_++, token.text);
      pipeline_.texts[token.id] = bpe_.byte_level ? token.text : decoded(token.text, false);
    }
    pipeline_.special[token.id] = token.special;
    pipeline_.added[token.text] = token;
    return token.id;
  }

  int32_t claim(uint64_t id, std::string_view token) {
    if (id >= kMaxIds) {
      throw InputError(
          fmt::format("token {} has id {}, and the limit is {}", excerpt(token), id, kMaxIds - 1));
    }
    if (id >= taken_.size()) {
      taken_.resize(id + 1);
      pipeline_.texts.resize(id + 1);
      pipeline_.special.resize(id + 1);
    }
    if (taken_[id])
      throw InputError(fmt::format("token {} has id {}, which another has too", excerpt(token), id));
    taken_[id] = true;
    return static_cast<int32_t>(id);
  }

  std::string normalized(std::string text) const {
    std::vector<int32_t> scratch;
    for (const Normalizer& normalizer : pipeline_.normalizers) {
      normalizer.apply(std::exchange(text, {}), false, text, scratch);
    }
    return text;
  }

  const BpeLists& lists_;
  Pipeline& pipeline_;
  Bpe& bpe_;
  TokenTable by_name_;  // The keys are the tokens as the file spells them.
  uint64_t next_id_;
  std::vector<bool> taken_;
};

}  // namespace

UnorderedJson parse_tokenizer_json(std::string_view text, BpeLists& lists) {
  BpeJsonBuilder builder(lists);
  return parse_json(text, builder);
}

AddedToken read_added_token(const UnorderedJson& entry, bool special_by_default) {
  const bool special = bool_field(entry, "special", special_by_default);
  return {.text = string_field(entry, "content"),
          .normalized = bool_field(entry, "normalized", !special),
          .single_word = bool_field(entry, "single_word", false),
          .strips_left = bool_field(entry, "lstrip", false),
          .strips_right = bool_field(entry, "rstrip", false),
          .special = special};
}

void read_vocabulary(const UnorderedJson& root, const BpeLists& lists, std::span<const ListedToken> listed,
                     Pipeline& pipeline) {
  VocabularyReader reader(lists, pipeline);
  reader.read_tokens();
  reader.read_bytes();
  reader.read_merges();
  reader.read_unknown(json_field(root, "model"));
  reader.read_added(list_field(root, "added_tokens"));
  for (const ListedToken& token : listed) reader.add_listed(token);
  reader.make_finders();
}

std::string byte_level_name(std::string_view bytes) {
  std::string name;
  for (const char byte : bytes) {
    const int character = kCharacterOfByte.at(static_cast<uint8_t>(byte));
    if (character >= 0x80) name += static_cast<char>(0xc0 | character >> 6);
    name += static_cast<char>(character < 0x80 ? character : 0x80 | (character & 0x3f));
  }
  return name;
}

}  // namespace trainer
