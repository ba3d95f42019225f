#include "trainer/tokenizer/companion_settings.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/json/json.h"
#include "core/utf8.h"

namespace trainer {
namespace {

// A token is given as a string, or as an object with a "content".
void read_token(const UnorderedJson& settings, const char* name, std::optional<std::string>& token) {
  const UnorderedJson& value = json_field(settings, name);
  if (!value.is_null())
    token = value.is_object() ? string_field(value, "content") : string_field(settings, name);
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
  const auto read_tokens = [&](const UnorderedJson& settings) {
    read_token(settings, "bos_token", start_token);
    read_token(settings, "eos_token", end_token);
  };
  read("special_tokens_map.json", read_tokens);
  read("tokenizer_config.json", [&](const UnorderedJson& settings) {
    read_tokens(settings);
    chat_template = read_template(settings);
    chat_template_file = (folder / "tokenizer_config.json").string();
  });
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
