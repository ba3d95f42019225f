#include "trainer/tokenizer/template_folder.h"

#include <map>

#include "core/json/json.h"
#include "core/utf8.h"

namespace trainer {

void gather_chat_templates(const std::filesystem::path& folder, Companions& files) {
  const std::filesystem::path others = folder / "additional_chat_templates";
  const std::filesystem::path older = folder / "chat_template.json";
  std::map<std::string, std::string> named;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(others, absent)) {
    if (entry.path().extension() == ".jinja") named[entry.path().stem()] = read_small_file(entry.path());
  }
  if (named.empty() && (files.contains("chat_template.jinja") || !std::filesystem::exists(older))) return;

  const auto config = files.find("tokenizer_config.json");
  UnorderedJson settings = UnorderedJson::object();
  if (config != files.end())
    settings = parse_json_file<UnorderedJson>(config->second, folder / config->first);
  if (!settings.is_object())
    throw InputError((folder / config->first).string() + ": it must be a JSON object");
  UnorderedJson& templates = settings["chat_template"];
  if (named.empty()) {
    if (!templates.is_null()) return;
    templates = json_field(parse_json_file<UnorderedJson>(read_small_file(older), older), "chat_template");
  } else {
    if (auto usual = files.extract("chat_template.jinja")) named.emplace("default", usual.mapped());
    templates = UnorderedJson::array();
    for (const auto& [name, source] : named) {
      if (find_invalid_utf8(name + source) != std::string::npos)
        throw InputError(folder.string() + ": the chat template " + excerpt(name) + " is not UTF-8");
      templates.push_back({{"name", name}, {"template", source}});
    }
  }
  files["tokenizer_config.json"] = settings.dump(2) + "\n";
}

}  // namespace trainer
