// One repository's part of the cache, in the layout of huggingface_hub:
//
//   models--OWNER--NAME/blobs/HASH              the contents of a file
//                       snapshots/COMMIT/PATH   a relative link to a blob
//                       refs/REVISION           the commit that a branch or a tag stood for
//                       .no_exist/COMMIT/PATH   an empty mark for a file that the commit lacks
//   .locks/models--OWNER--NAME/HASH.lock        held by whoever downloads that blob
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "trainer/hub/client.h"
#include "trainer/hub/names.h"

namespace trainer::hub {

// Commits, hashes and paths must have passed the checks in names.h. Many processes may write at once.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, const Repository& repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  std::filesystem::path partial_blob(const std::string& hash) const { return blob(hash + ".incomplete"); }
  std::filesystem::path lock(const std::string& hash) const { return locks_ / (hash + ".lock"); }

  std::optional<std::string> read_ref(const std::string& revision) const;
  // Returns the listing that this program or huggingface_hub has saved, unless it is damaged.
  std::optional<Listing> read_listing(const std::string& commit) const;
  // Lists the files that a snapshot holds.
  Listing list_snapshot(const std::string& commit) const;

  // Returns false if this user may not write the repository's folder, as in a cache that a site provides.
  bool is_writable() const;
  // A failure to write is an InputError in each of these.
  void create_folders() const;
  void write_ref(const std::string& revision, const std::string& commit) const;
  void write_listing(const std::string& commit, const Listing& listing) const;
  void link(const std::string& commit, const RemoteFile& file) const;
  void mark_absent(const std::string& commit, const std::string& path) const;

 private:
  void write_whole(const std::filesystem::path& path, std::string_view contents) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace trainer::hub
