#include "trainer/tokenizer/companion_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "core/json/json.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/vocabulary.h"

namespace trainer {
namespace {

// transformers adds these first, in this order, and then the tokens that have other names.
constexpr std::array kUsualNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

// A token is given as a string, or as an object with a "content".
AddedToken read_token(const UnorderedJson& value, const std::string& name) {
  if (value.is_string()) return {.text = value.get<std::string>(), .special = true};
  if (!value.is_object())
    throw InputError(fmt::format("{} must be a string, or an object with a \"content\"", excerpt(name)));
  return read_added_token(value, /*special_by_default=*/true);
}

// Collects the special tokens that tokenizer_config.json and special_tokens_map.json name.
struct SpecialTokens {
  void read(const UnorderedJson& settings) {
    if (!settings.is_object()) return;
    for (const auto& [name, value] : settings.items()) {
      if (name == "additional_special_tokens" || name == "extra_special_tokens") {
        read_group(value, name);
      } else if (std::ranges::count(kUsualNames, name) > 0
                     ? !value.is_null()
                     : name.ends_with("_token") && (value.is_string() || value.contains("content"))) {
        named[name] = read_token(value, name);
      }
    }
  }

  // A group is a list of tokens, or a map from names to tokens.
  void read_group(const UnorderedJson& group, const std::string& name) {
    for (const auto& [key, value] : group.items()) {
      if (value.is_null()) continue;
      (group.is_object() ? named[key] : unnamed.emplace_back()) = read_token(value, name);
    }
  }

  std::vector<AddedToken> in_order() const {
    std::vector<AddedToken> tokens;
    for (const char* name : kUsualNames) {
      if (const auto found = named.find(name); found != named.end()) tokens.push_back(found->second);
    }
    for (const auto& [name, token] : named) tokens.push_back(token);
    tokens.insert(tokens.end(), unnamed.begin(), unnamed.end());
    return tokens;
  }

  std::map<std::string, AddedToken> named;
  std::vector<AddedToken> unnamed;
};

// The ids that the files give only put their tokens in order, as in transformers.
using NumberedTokens = std::map<int64_t, ListedToken>;

NumberedTokens read_token_decoder(const UnorderedJson& decoder) {
  if (!decoder.is_object()) throw InputError("\"added_tokens_decoder\" must map ids to tokens");
  NumberedTokens tokens;
  for (const auto& [key, entry] : decoder.items()) {
    const std::optional<int64_t> id = parse_integer(key);
    if (!id) throw InputError(fmt::format("\"added_tokens_decoder\" has {}, which is no id", excerpt(key)));
    tokens[*id] = {read_added_token(entry), /*overrides=*/true};
  }
  return tokens;
}

NumberedTokens read_added_tokens_file(const UnorderedJson& ids) {
  if (!ids.is_object()) throw InputError("it must map tokens to ids");
  NumberedTokens tokens;
  for (const auto& [text, id] : ids.items()) {
    if (!id.is_number_integer())
      throw InputError(fmt::format("the id of {} is not a whole number", excerpt(text)));
    tokens[id.get<int64_t>()] = {{.text = text, .normalized = true}};
  }
  return tokens;
}

std::vector<ListedToken> list_tokens(const NumberedTokens& numbered, const SpecialTokens& specials) {
  const std::vector<AddedToken> special_tokens = specials.in_order();
  std::set<std::string_view> special_texts;
  for (const AddedToken& token : special_tokens) special_texts.insert(token.text);
  std::vector<ListedToken> listed;
  for (const auto& [id, entry] : numbered) {
    AddedToken& token = listed.emplace_back(entry).token;
    if (!entry.overrides && special_texts.contains(token.text)) token = {.text = token.text, .special = true};
  }
  for (const AddedToken& token : special_tokens) listed.push_back({token});
  return listed;
}

// A template is given as a string, or as a list of named templates.
std::optional<std::string> read_template(const UnorderedJson& settings) {
  const UnorderedJson& value = json_field(settings, "chat_template");
  if (value.is_string()) return value.get<std::string>();
  for (const UnorderedJson& entry : list_field(settings, "chat_template")) {
    if (json_field(entry, "name") == "default") return string_field(entry, "template");
  }
  return std::nullopt;
}

}  // namespace

CompanionSettings::CompanionSettings(const Companions& files, const std::filesystem::path& folder) {
  const auto read = [&](const char* name, const auto& interpret) {
    const auto file = files.find(name);
    if (file == files.end()) return;
    try {
      interpret(parse_json(file->second));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", (folder / name).string(), error.what()));
    }
  };
  SpecialTokens specials;
  std::optional<NumberedTokens> numbered;
  read("tokenizer_config.json", [&](const UnorderedJson& settings) {
    specials.read(settings);
    if (const UnorderedJson& decoder = json_field(settings, "added_tokens_decoder"); !decoder.is_null())
      numbered = read_token_decoder(decoder);
    chat_template = read_template(settings);
    chat_template_file = (folder / "tokenizer_config.json").string();
  });
  // An added_tokens_decoder supersedes the two older files, which then only supply the names that it lacks.
  SpecialTokens superseded;
  read("special_tokens_map.json",
       [&](const UnorderedJson& settings) { (numbered ? superseded : specials).read(settings); });
  if (!numbered)
    read("added_tokens.json", [&](const UnorderedJson& ids) { numbered = read_added_tokens_file(ids); });
  for (const char* name : {"bos_token", "eos_token"}) specials.named.insert(superseded.named.extract(name));
  listed_tokens = list_tokens(numbered.value_or(NumberedTokens{}), specials);
  for (const auto& [name, token] : specials.named) {
    if (token.text.empty()) continue;
    named_tokens[name] = token.text;
    if (name == "bos_token") start_token = token.text;
    if (name == "eos_token") end_token = token.text;
  }

  read("generation_config.json", [&](const UnorderedJson& settings) {
    for (const UnorderedJson& id :
         json_field(settings, "eos_token_id")) {  // A number iterates as a list of itself.
      if (id.is_number_integer()) stop_ids.push_back(id.get<int64_t>());
    }
  });
  if (const auto file = files.find("chat_template.jinja"); file != files.end()) {
    chat_template = file->second;
    chat_template_file = (folder / file->first).string();
  }
}

}  // namespace trainer
