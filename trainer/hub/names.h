// Parses the names of repositories, and checks the names that a server sends before they become paths.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace trainer::hub {

// A repository on the hub, at one revision.
struct Repository {
  enum class Kind : uint8_t { kModel, kDataset };

  // Returns a name such as "Qwen/Qwen3-0.6B" or "datasets/stanfordnlp/imdb@v1".
  std::string name() const;

  Kind kind = Kind::kModel;
  std::string id;                 // It has the form OWNER/NAME. Old caches also hold models without an owner.
  std::string revision = "main";  // A branch, a tag or a commit.
};

// The commits that revisions stand for, by Repository::name.
using Commits = std::map<std::string, std::string>;

// Parses [hf://]OWNER/NAME[@REVISION]. Returns nothing for any other text, such as most paths.
std::optional<Repository> parse_model_name(std::string_view text);

struct DatasetFiles {
  Repository repository;
  std::string pattern;  // A file, a folder or a glob within the repository. It may be empty.
};

bool is_hub_url(std::string_view text);
// Parses hf://datasets/OWNER/NAME[@REVISION]/GLOB. Any other text is an InputError.
DatasetFiles parse_dataset_url(std::string_view text);

// Returns whether `path` is relative, and stays below the folder that it is joined to.
bool is_contained_path(std::string_view path);
// Returns whether `text` is a SHA-1 or a SHA-256 in lower-case hexadecimal digits.
bool is_hash(std::string_view text);
// Returns whether `text` can name a folder of the cache's snapshots.
bool is_snapshot_name(std::string_view text);

// Escapes text for the path of a URL. Slashes are escaped unless `keep_slashes` is set.
std::string percent_encode(std::string_view text, bool keep_slashes);

}  // namespace trainer::hub
