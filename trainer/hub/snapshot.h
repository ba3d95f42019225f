// Gets files of one commit of a repository: from the hub if it can, and otherwise from the cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/hub/names.h"
#include "trainer/hub/unavailable.h"

namespace trainer::hub {

// A repository at one commit, as the code that chooses its files sees it.
class Snapshot {
 public:
  virtual ~Snapshot() = default;

  virtual std::filesystem::path folder() const = 0;
  // Returns the sorted paths of the commit's files. Where the cache has no listing, these are the cached
  // ones.
  virtual std::vector<std::string> files() const = 0;
  virtual bool has(const std::string& path) const = 0;
  // Brings the files into the folder, or throws.
  virtual void require(const std::vector<std::string>& paths) = 0;
  // Brings those of the files that the commit has. Without the hub, one that is not cached gives a warning.
  virtual void include(const std::vector<std::string>& paths) = 0;
  // Reports that the commit lacks what is needed. Without a listing, that only means that it is not cached.
  [[noreturn]] virtual void refuse(const std::string& reason) const = 0;
};

enum class Source : uint8_t {
  kHub,         // The hub says what the revision stands for. The cache serves alone only if the hub fails.
  kCacheFirst,  // The hub is asked only if the cache cannot serve.
  kCacheOnly,
};

struct FetchOptions {
  std::optional<std::string> commit;  // If set, it stands for the revision, which is then not looked up.
  Source source = Source::kHub;
  bool warns = true;
  // Given the folder of the commit that the cache has for the revision, it says whether the revision must go
  // on naming that. A download of a few files must not take the place of a whole model for offline use.
  std::function<bool(const std::filesystem::path&)> keeps_revision;
};

struct Fetched {
  std::filesystem::path folder;
  std::string commit;
  bool hub_failed = false;  // Whether the cache served because the hub did not.
};

// `choose` calls Snapshot::require and Snapshot::include, and may be run more than once. If neither the hub
// nor the cache has what it asks for, the error is an Unavailable.
Fetched fetch(const Repository& repository, const FetchOptions& options,
              const std::function<void(Snapshot&)>& choose);

}  // namespace trainer::hub
