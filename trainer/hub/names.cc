#include "trainer/hub/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace trainer::hub {
namespace {

constexpr std::string_view kScheme = "hf://";
constexpr std::string_view kDatasets = "datasets/";
constexpr size_t kLongestName = 96;  // This is the hub's own limit.
constexpr size_t kLongestPath = 1024;
constexpr size_t kLongestComponent = 255;

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

bool is_hexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// The cache writes a slash as "--", so no name may hold that.
bool is_owner_or_name(const std::string& part) {
  const auto allowed = [](char c) { return is_alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  return !part.empty() && part.size() <= kLongestName && std::ranges::all_of(part, allowed) &&
         part.front() != '.' && part.front() != '-' && part.find("..") == std::string::npos &&
         part.find("--") == std::string::npos;
}

// A revision becomes a path below the cache's refs.
bool is_revision(std::string_view text) {
  return is_contained_path(text) && text.find_first_of(" *?[\\") == std::string_view::npos;
}

// Removes the text up to the next slash from `rest`, and that slash, and returns the text.
std::string take_component(std::string_view& rest) {
  std::string component(rest.substr(0, rest.find('/')));
  rest.remove_prefix(std::min(rest.size(), component.size() + 1));
  return component;
}

// A slash ends a revision in a URL, except in the two kinds of reference that the hub itself makes.
std::string take_revision(std::string first, std::string_view& rest) {
  if (first == "~parquet") return "refs/convert/parquet";
  if (first == "refs" && (rest.starts_with("convert/") || rest.starts_with("pr/"))) {
    first += "/" + take_component(rest);
    return first + "/" + take_component(rest);
  }
  for (const char* slash : {"%2F", "%2f"}) {
    for (size_t at = first.find(slash); at != std::string::npos; at = first.find(slash, at))
      first.replace(at, 3, "/");
  }
  return first;
}

}  // namespace

std::string Repository::name() const {
  return fmt::format("{}{}{}", kind == Kind::kDataset ? kDatasets : "", id,
                     revision == "main" ? "" : "@" + revision);
}

std::optional<Repository> parse_model_name(std::string_view text) {
  if (is_hub_url(text)) text.remove_prefix(kScheme.size());
  const size_t at = text.find('@');
  Repository repository{.id = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) repository.revision = text.substr(at + 1);
  const std::vector<std::string> parts = split_fields(repository.id, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_owner_or_name) || !is_revision(repository.revision))
    return std::nullopt;
  return repository;
}

bool is_hub_url(std::string_view text) { return text.starts_with(kScheme); }

DatasetFiles parse_dataset_url(std::string_view text) {
  const auto refusal = [&](std::string_view cause) {
    return InputError(
        fmt::format("{}: {}; write hf://datasets/OWNER/NAME[@REVISION]/GLOB", excerpt(text), cause));
  };
  if (!is_hub_url(text) || !text.substr(kScheme.size()).starts_with(kDatasets))
    throw refusal("this names no dataset");
  std::string_view rest = text.substr(kScheme.size() + kDatasets.size());
  const std::string owner = take_component(rest);
  std::string name = take_component(rest);
  DatasetFiles files{{.kind = Repository::Kind::kDataset}};
  if (const size_t at = name.find('@'); at != std::string::npos) {
    files.repository.revision = take_revision(name.substr(at + 1), rest);
    name.erase(at);
  }
  if (!is_owner_or_name(owner) || !is_owner_or_name(name)) throw refusal("this has no valid OWNER/NAME");
  if (!is_revision(files.repository.revision)) throw refusal("its revision is no branch, tag or commit");
  while (rest.ends_with('/')) rest.remove_suffix(1);
  if (!rest.empty() && !is_contained_path(rest)) throw refusal("its path does not stay within the dataset");
  files.repository.id = owner + "/" + name;
  files.pattern = rest;
  return files;
}

bool is_contained_path(std::string_view path) {
  const auto is_control = [](char c) { return std::iscntrl(static_cast<unsigned char>(c)) != 0; };
  if (path.size() > kLongestPath || std::ranges::any_of(path, is_control)) return false;
  return std::ranges::none_of(split_fields(path, '/'), [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.size() > kLongestComponent;
  });
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && is_hexadecimal(text);
}

bool is_snapshot_name(std::string_view text) {
  return !text.empty() && text.size() <= 64 && std::ranges::all_of(text, is_alphanumeric);
}

std::string percent_encode(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const char c : text) {
    if (is_alphanumeric(c) || c == '-' || c == '_' || c == '.' || c == '~' || (c == '/' && keep_slashes)) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace trainer::hub
