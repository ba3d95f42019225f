#include "trainer/tokenizer/tokenizer_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <vector>

#include "core/json/escape.h"
#include "core/json/json.h"
#include "core/utf8.h"
#include "trainer/tokenizer/companion_settings.h"
#include "trainer/tokenizer/pipeline.h"
#include "trainer/tokenizer/tokenizer.h"
#include "trainer/tokenizer/vocabulary.h"

namespace trainer {
namespace {

// Sets a member of the valid JSON object `json`, and keeps the other bytes. A large vocabulary would take
// seconds and hundreds of megabytes to parse into a tree and write again.
std::string with_member(std::string_view json, const std::string& name, std::string_view value) {
  const std::string key = json_string(name);
  size_t start = 0;  // The old value lies from `start` to `end`.
  size_t end = 0;
  bool is_sought = false;
  int depth = 0;
  for (size_t at = 0; at < json.size(); ++at) {
    const char character = json[at];
    if (character == '"') {
      if (depth == 1) is_sought = json.substr(at).starts_with(key);
      for (++at; json.at(at) != '"'; ++at) at += json[at] == '\\' ? 1 : 0;
    }
    if (depth == 1 && character == ':' && is_sought) start = at + 1;
    if (depth == 1 && (character == ',' || character == '}') && end < start) end = at;
    if (character == '{' || character == '[') ++depth;
    if (character == '}' || character == ']') --depth;
  }
  if (start > 0) return fmt::format("{} {}{}", json.substr(0, start), value, json.substr(end));
  end = json.rfind('}');
  return fmt::format("{}, {}: {}{}", json.substr(0, end), key, value, json.substr(end));
}

// Names the tokens in tokenizer_config.json too, so that transformers has them in `all_special_tokens`.
void name_as_special(std::span<const ListedToken> tokens, Companions& files) {
  std::string& text = files.try_emplace("tokenizer_config.json", plain_tokenizer_config()).first->second;
  UnorderedJson settings = parse_json(text);
  if (!settings.is_object()) return;
  // transformers 5 ignores the older of the two keys wherever the newer is present.
  const UnorderedJson& extra = json_field(settings, "extra_special_tokens");
  const char* key = extra.is_array() ? "extra_special_tokens" : "additional_special_tokens";
  if (!extra.is_array() && extra.empty()) settings.erase("extra_special_tokens");
  if (!settings[key].is_array()) settings[key] = UnorderedJson::array();
  for (const ListedToken& listed : tokens) settings[key].push_back(listed.token.text);
  text = settings.dump(2) + "\n";
}

}  // namespace

std::string byte_level_json(std::span<const TokenPair> merges, std::string_view words) {
  std::vector<std::string> names;
  names.reserve(256 + merges.size());
  for (int byte = 0; byte < 256; ++byte)
    names.push_back(byte_level_name(std::string(1, static_cast<char>(byte))));
  Json merge_list = Json::array();
  for (const auto& [left, right] : merges) {
    merge_list.push_back(Json::array({names.at(left), names.at(right)}));
    names.push_back(names.at(left) + names.at(right));
  }
  // The entries are appended directly, since an ordered object would search all its keys for each new one.
  Json::object_t vocabulary;
  vocabulary.reserve(names.size());
  for (const std::string& name : names) vocabulary.emplace_back(name, vocabulary.size());

  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  const Json split = {
      {"type", "Split"}, {"pattern", {{"Regex", words}}}, {"behavior", "Isolated"}, {"invert", false}};
  const Json both = {{"type", "Sequence"}, {"pretokenizers", Json::array({split, bytes})}};
  return to_text({{"version", "1.0"},
                  {"added_tokens", Json::array()},
                  {"pre_tokenizer", words.empty() ? bytes : both},
                  {"decoder", bytes},
                  {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merge_list}}}});
}

std::string plain_tokenizer_config() {
  Json settings = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                   {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                   {"clean_up_tokenization_spaces", false}};
  for (const char* key : {"unk_token", "bos_token", "eos_token", "pad_token"}) settings[key] = nullptr;
  return to_text(settings);
}

std::string with_added_tokens(std::string_view json, const Pipeline& pipeline) {
  std::map<int32_t, const AddedToken*> by_id;
  for (const auto& [text, token] : pipeline.added) by_id[token.id] = &token;
  std::string lines;
  for (const auto& [id, token] : by_id) {
    lines += lines.empty() ? "\n    " : ",\n    ";
    lines += to_compact_text({{"id", id},
                              {"content", token->text},
                              {"single_word", token->single_word},
                              {"lstrip", token->strips_left},
                              {"rstrip", token->strips_right},
                              {"normalized", token->normalized},
                              {"special", token->special}});
  }
  return with_member(json, "added_tokens", "[" + lines + "\n  ]");
}

int64_t add_special_tokens(std::span<const std::string> tokens, std::string& name, Companions& files,
                           const std::filesystem::path& folder) {
  if (name == "bytes") {
    name = "tokenizer.json";
    files[name] = byte_level_json();
  }
  const Tokenizer before = Tokenizer::open(name, files, folder);
  std::vector<ListedToken> listed = CompanionSettings(files, folder).listed_tokens;
  const size_t first_new = listed.size();
  for (const std::string& token : tokens) {
    if (find_invalid_utf8(token) != std::string_view::npos)
      throw InputError(fmt::format("the token {} is not UTF-8", excerpt(token)));
    if (!before.added_token(token)) listed.push_back({{.text = token, .special = true}});
  }
  if (listed.size() > first_new) {
    files[name] = with_added_tokens(files[name], read_pipeline(files[name], listed));
    name_as_special(std::span(listed).subspan(first_new), files);
  }
  return before.size();
}

}  // namespace trainer
