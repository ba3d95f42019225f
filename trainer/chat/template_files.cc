#include "trainer/chat/template_files.h"

#include "core/json/json.h"
#include "trainer/tokenizer/companion_settings.h"

namespace trainer {

TemplateFiles::TemplateFiles(const Companions& files, const std::filesystem::path& folder) {
  tokens = CompanionSettings(files, folder).named_tokens;
  if (const auto file = files.find("chat_template.jinja"); file != files.end()) {
    usual = {folder / file->first, file->second};
    return;
  }
  const auto file = files.find("tokenizer_config.json");
  if (file == files.end()) return;
  const std::string path = folder / file->first;
  const auto take = [&](const UnorderedJson& name, const std::string& source) {
    if (name == "default") usual = {path, source};
    if (name == "tool_use") tool_use = {path + " (tool_use)", source};
  };
  try {
    // The field holds one template, a list of named ones, or an object of them by name.
    const UnorderedJson all = parse_json(file->second);
    const UnorderedJson& field = json_field(all, "chat_template");
    if (field.is_string()) {
      take("default", string_field(all, "chat_template"));
    } else if (field.is_object()) {
      for (const auto& entry : field.items()) take(entry.key(), string_field(field, entry.key().c_str()));
    } else {
      for (const UnorderedJson& entry : list_field(all, "chat_template"))
        take(json_field(entry, "name"), string_field(entry, "template"));
    }
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

bool TemplateFiles::mentions(std::string_view name) const {
  const auto has_name = [&](const auto& file) {
    return file && file->source.find(name) != std::string::npos;
  };
  return has_name(usual) || has_name(tool_use);
}

}  // namespace trainer
