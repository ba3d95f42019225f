// Reads the tokens of a tokenizer.json: the vocabulary, the merges and the added tokens.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json/json.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {

// Stores strings end to end, since a vocabulary has too many to allocate one by one.
class StringList {
 public:
  void add(std::string_view text) {
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }
  size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return std::string_view(bytes_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

 private:
  std::string bytes_;
  std::vector<size_t> ends_{0};
};

// Holds model.vocab and model.merges, which would take most of the loading time as a JSON tree.
struct BpeLists {
  StringList tokens;
  std::vector<uint64_t> ids;
  StringList merges;  // Each merge is its left token followed by its right token.
};

// Parses a tokenizer.json. It streams model.vocab and model.merges into `lists`, and leaves them empty in the
// result. Its InputErrors name no file.
UnorderedJson parse_tokenizer_json(std::string_view text, BpeLists& lists);

// Reads the "content" and the options of an added token, but not its id.
AddedToken read_added_token(const UnorderedJson& entry, bool special_by_default = false);

// The pipeline's normalisers and `bpe.byte_level` must be set before the call.
void read_vocabulary(const UnorderedJson& root, const BpeLists& lists, std::span<const ListedToken> listed,
                     Pipeline& pipeline);

// Returns the name that a byte-level vocabulary gives the token of these bytes.
std::string byte_level_name(std::string_view bytes);

}  // namespace trainer
