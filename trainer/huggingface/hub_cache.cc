#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/file.h"
#include "trainer/huggingface/hugging_face.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// huggingface_hub keeps its downloads under the first of these variables that is set.
fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == 0) continue;
    const char* home = std::getenv("HOME");
    const bool from_home = std::string_view(value).starts_with("~/") && home != nullptr;
    return (from_home ? fs::path(home) / (value + 2) : fs::path(value)) / below;
  }
  return ".cache/huggingface/hub";
}

// A name on the hub has the form NAME or OWNER/NAME.
bool is_hub_name(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return !name.empty() && std::ranges::all_of(name, allowed) && std::ranges::count(name, '/') <= 1 &&
         std::isalnum(static_cast<unsigned char>(name.front())) != 0 && name.back() != '/' &&
         name.find("..") == std::string::npos;
}

bool holds_a_model(const fs::path& snapshot) {
  return fs::exists(snapshot / "config.json") && (fs::exists(snapshot / "model.safetensors") ||
                                                  fs::exists(snapshot / "model.safetensors.index.json"));
}

}  // namespace

fs::path find_hub_model(const std::string& name) {
  const std::string missing =
      fmt::format("{}: no such folder; expected a Hugging Face model, a run or a checkpoint", name);
  if (!is_hub_name(name)) throw InputError(missing);
  std::string entry = "models--" + name;
  if (const size_t slash = entry.find('/'); slash != std::string::npos) entry.replace(slash, 1, "--");
  const fs::path repository = cache_folder() / entry;
  if (const fs::path main = repository / "refs" / "main"; fs::is_regular_file(main)) {
    const std::string commit = read_file(main);
    fs::path snapshot = repository / "snapshots" / commit.substr(0, commit.find_first_of(" \r\n"));
    if (holds_a_model(snapshot)) return snapshot;
  }
  throw InputError(fmt::format(
      "{}. Nor is it in the Hugging Face cache, {}; if it names a model on the hub, download it with\n"
      "  hf download {} --include '*.safetensors' --include '*.json' --include '*.jinja'",
      missing, cache_folder().string(), name));
}

}  // namespace trainer
