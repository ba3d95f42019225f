#include "trainer/hub/cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <random>

#include "core/file.h"
#include "core/json/json.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

// huggingface_hub keeps listings of the same form in `trees`. Ours are apart, since offline it refuses a
// snapshot that lacks any file of its listing, and ours hold only the files that were needed.
constexpr const char* kOwnListings = "trainer-listings";
constexpr int64_t kMaxListingBytes = 256 * kMebibyte;
constexpr int64_t kMaxRefBytes = 4096;

std::string folder_name(const Repository& repository) {
  std::string name =
      (repository.kind == Repository::Kind::kDataset ? "datasets--" : "models--") + repository.id;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

[[noreturn]] void refuse_to_write(const fs::path& path, const std::error_code& error) {
  throw InputError(fmt::format("{}: cannot write there: {}; set HF_HUB_CACHE to another folder",
                               path.string(), error.message()));
}

void create_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse_to_write(folder, error);
}

// Processes on several hosts may write at once, so a process's number would not keep them apart.
fs::path temporary_in(const fs::path& folder) {
  std::random_device random;
  return folder / fmt::format(".{:08x}{:08x}.tmp", random(), random());
}

void move_into_place(const fs::path& temporary, const fs::path& path) {
  std::error_code error;
  fs::rename(temporary, path, error);
  if (!error) return;
  std::error_code ignored;  // The failed rename is the error to report.
  fs::remove(temporary, ignored);
  refuse_to_write(path, error);
}

std::optional<Listing> parse_listing(const fs::path& file) {
  try {
    const UnorderedJson json = parse_json(read_small_file(file, kMaxListingBytes));
    if (json.at("format_version") != 1 || !json.at("files").is_object()) return std::nullopt;
    Listing listing;
    for (const auto& [path, entry] : json.at("files").items()) {
      if (!is_contained_path(path)) return std::nullopt;
      listing[path] = entry.at("size").get<int64_t>();
    }
    return listing;
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const UnorderedJson::exception&) {
    return std::nullopt;
  }
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, const Repository& repository)
    : folder_(root / folder_name(repository)), locks_(root / ".locks" / folder_name(repository)) {}

std::optional<std::string> RepositoryCache::read_ref(const std::string& revision) const {
  try {
    std::string commit = read_small_file(folder_ / "refs" / revision, kMaxRefBytes);
    commit = commit.substr(0, commit.find_first_of(" \r\n"));
    return is_snapshot_name(commit) ? std::optional(commit) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<Listing> RepositoryCache::read_listing(const std::string& commit) const {
  for (const char* place : {kOwnListings, "trees"}) {
    if (auto listing = parse_listing(folder_ / place / (commit + ".json"))) return listing;
  }
  return std::nullopt;
}

Listing RepositoryCache::list_snapshot(const std::string& commit) const {
  Listing listing;
  const fs::path top = snapshot(commit);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(top, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code no_file;
    const auto size = static_cast<int64_t>(entry->file_size(no_file));
    if (!no_file) listing[entry->path().lexically_relative(top).string()] = size;
  }
  return listing;
}

bool RepositoryCache::is_writable() const {
  return ::access(folder_.c_str(), W_OK) == 0 || ::access(folder_.c_str(), F_OK) != 0;
}

// huggingface_hub takes a repository without `snapshots` for a damaged one.
void RepositoryCache::create_folders() const {
  for (const fs::path& folder : {folder_ / "blobs", folder_ / "snapshots", locks_}) create_folder(folder);
}

void RepositoryCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) != commit) write_whole(folder_ / "refs" / revision, commit);
}

void RepositoryCache::write_listing(const std::string& commit, const Listing& listing) const {
  UnorderedJson files = UnorderedJson::object();
  for (const auto& [path, size] : listing) files[path]["size"] = size;
  write_whole(folder_ / kOwnListings / (commit + ".json"),
              UnorderedJson{{"format_version", 1}, {"files", std::move(files)}}.dump());
}

void RepositoryCache::link(const std::string& commit, const RemoteFile& file) const {
  const fs::path path = snapshot(commit) / file.path;
  const fs::path target = blob(file.hash).lexically_relative(path.parent_path());
  create_folder(path.parent_path());
  std::error_code error;
  fs::create_symlink(target, path, error);
  std::error_code no_link;
  if (!error || fs::read_symlink(path, no_link) == target) return;
  // A broken link may be in the way, or the file system may have no symbolic links.
  const fs::path temporary = temporary_in(folder_);
  fs::create_symlink(target, temporary, error);
  if (error) fs::copy_file(blob(file.hash), temporary, error);
  if (error) {
    fs::remove(temporary, no_link);
    refuse_to_write(path, error);
  }
  move_into_place(temporary, path);
}

void RepositoryCache::mark_absent(const std::string& commit, const std::string& path) const {
  const fs::path mark = folder_ / ".no_exist" / commit / path;
  if (!fs::exists(mark)) write_whole(mark, "");
}

// The temporary file lies apart, since huggingface_hub takes every file below `refs` for a reference.
void RepositoryCache::write_whole(const fs::path& path, std::string_view contents) const {
  create_folder(path.parent_path());
  const fs::path temporary = temporary_in(folder_);
  try {
    replace_file(temporary, contents);
  } catch (const Error& error) {
    throw InputError(fmt::format("{}; set HF_HUB_CACHE to another folder", error.what()));
  }
  move_into_place(temporary, path);
}

}  // namespace trainer::hub
