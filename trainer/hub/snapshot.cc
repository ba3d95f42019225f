#include "trainer/hub/snapshot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <exception>
#include <utility>

#include "trainer/hub/download.h"
#include "trainer/hub/progress.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;
using Cause = Unavailable::Cause;

// The message says what the cache lacks, as in "lacks config.json".
class NotCached : public Error {
 public:
  using Error::Error;
};

class CachedSnapshot final : public Snapshot {
 public:
  using Downloader = std::function<void(const Listing& wanted)>;

  // Without `download`, only the cache serves. Without `listing`, the cached files stand for all.
  CachedSnapshot(const Repository& repository, const RepositoryCache& cache, std::string commit,
                 std::optional<Listing> listing, Downloader download = {})
      : repository_(repository),
        cache_(cache),
        commit_(std::move(commit)),
        is_listed_(listing.has_value()),
        listing_(listing ? std::move(*listing) : cache.list_snapshot(commit_)),
        download_(std::move(download)) {}

  fs::path folder() const override { return cache_.snapshot(commit_); }
  bool has(const std::string& path) const override { return listing_.contains(path); }

  std::vector<std::string> files() const override {
    std::vector<std::string> paths;
    paths.reserve(listing_.size());
    for (const auto& [path, size] : listing_) paths.push_back(path);
    return paths;
  }

  void require(const std::vector<std::string>& paths) override {
    for (const std::string& path : paths) {
      if (!has(path)) refuse("it has no " + path);
    }
    const Listing missing = missing_among(paths);
    if (download_) return download_(missing);
    if (missing.empty()) return;
    throw NotCached(
        fmt::format("lacks its {}{}", missing.begin()->first,
                    missing.size() > 1 ? fmt::format(" and {} more files", missing.size() - 1) : ""));
  }

  void include(const std::vector<std::string>& paths) override {
    const Listing missing = missing_among(paths);
    if (!download_) {
      for (const auto& [path, size] : missing) left_out_.push_back(path);
      return;
    }
    download_(missing);
    // Offline, transformers learns from the marks that such a file is not just missing from the cache.
    for (const std::string& path : paths) {
      if (!has(path)) cache_.mark_absent(commit_, path);
    }
  }

  [[noreturn]] void refuse(const std::string& reason) const override {
    if (!is_listed_) throw NotCached(listing_.empty() ? "does not have it" : "has only other files of it");
    throw InputError(fmt::format("{}: {}", repository_.name(), reason));
  }

  const std::string& commit() const { return commit_; }
  // Whether the hub could add nothing to the files that were chosen.
  bool is_complete() const { return is_listed_ && left_out_.empty(); }

  void warn_of_gaps() const {
    if (!left_out_.empty()) {
      tell(fmt::format("warning: {}: going on without {}, which the hub has and the cache does not",
                       repository_.name(), fmt::join(left_out_, ", ")));
    }
    if (!is_listed_ && repository_.kind == Repository::Kind::kDataset) {
      tell(
          fmt::format("warning: {}: using the files in the cache; without the hub, it is unknown whether "
                      "more would match",
                      repository_.name()));
    }
  }

 private:
  Listing missing_among(const std::vector<std::string>& paths) const {
    Listing missing;
    for (const std::string& path : paths) {
      const auto listed = listing_.find(path);
      std::error_code absent;
      if (listed != listing_.end() && !fs::is_regular_file(folder() / path, absent)) missing.insert(*listed);
    }
    return missing;
  }

  const Repository& repository_;
  const RepositoryCache& cache_;
  std::string commit_;
  bool is_listed_;
  Listing listing_;
  Downloader download_;
  std::vector<std::string> left_out_;
};

class Fetcher {
 public:
  Fetcher(const Repository& repository, const FetchOptions& options,
          const std::function<void(Snapshot&)>& choose)
      : repository_(repository), options_(options), choose_(choose), fixed_commit_(options.commit) {
    if (!fixed_commit_ && is_hash(repository.revision)) fixed_commit_ = repository.revision;
    if (fixed_commit_ && !is_snapshot_name(*fixed_commit_))
      throw InputError(fmt::format("{}: \"{}\" is no commit", repository.name(), *fixed_commit_));
  }

  Fetched run() {
    look_in_cache();
    if (settings_.offline || options_.source == Source::kCacheOnly) {
      if (cached_) return from_cache();
      if (cached_fault_) std::rethrow_exception(cached_fault_);
      throw Unavailable(
          fmt::format("the Hugging Face cache, {}, {}{}", settings_.cache.string(), cache_lacks_,
                      settings_.offline ? fmt::format(", and {} forbids a download; unset that, or fill the "
                                                      "cache from a machine with a network",
                                                      *settings_.offline)
                                        : ""),
          Cause::kUnknownName);
    }
    if (cached_ && ((fixed_commit_ && cached_->is_complete()) || options_.source == Source::kCacheFirst ||
                    !cache_.is_writable())) {
      return from_cache();
    }
    try {
      return from_hub();
    } catch (const Unavailable& error) {
      if (!cached_) throw;
      if (options_.warns) {
        tell(fmt::format("warning: {}: using commit {:.7} from the cache, since the hub failed: {}",
                         repository_.name(), cached_->commit(), error.what()));
      }
      Fetched fetched = from_cache();
      fetched.hub_failed = true;
      return fetched;
    }
  }

 private:
  void look_in_cache() {
    const std::optional<std::string> commit =
        fixed_commit_ ? fixed_commit_ : cache_.read_ref(repository_.revision);
    if (!commit) return;
    try {
      choose_(cached_.emplace(repository_, cache_, *commit, cache_.read_listing(*commit)));
      return;
    } catch (const NotCached& lack) {
      cache_lacks_ = lack.what();
    } catch (const InputError&) {
      cached_fault_ = std::current_exception();  // A later commit may not have the fault.
    }
    cached_.reset();
  }

  Fetched from_cache() const {
    if (options_.warns) cached_->warn_of_gaps();
    return {cached_->folder(), cached_->commit()};
  }

  Fetched from_hub() const {
    Client client(settings_, repository_, keep_alive);
    // With a copy at hand, a hub that does not answer is not waited for.
    const std::string commit = fixed_commit_ ? *fixed_commit_ : client.resolve(/*retries=*/!cached_);
    std::optional<Listing> listing = cache_.read_listing(commit);
    if (!listing) {
      listing = client.list(commit, /*retries=*/!cached_ || commit != cached_->commit());
      cache_.create_folders();
      cache_.write_listing(commit, *listing);
    }
    CachedSnapshot snapshot(repository_, cache_, commit, std::move(listing), [&](const Listing& wanted) {
      download_files(settings_, repository_, cache_, commit, wanted);
    });
    choose_(snapshot);
    // The revision moves only now, so that an interrupted download leaves the older commit usable.
    if (!fixed_commit_) {
      const std::optional<std::string> former = cache_.read_ref(repository_.revision);
      if (!former || !options_.keeps_revision || !options_.keeps_revision(cache_.snapshot(*former)))
        cache_.write_ref(repository_.revision, commit);
    }
    return {snapshot.folder(), commit};
  }

  const Repository& repository_;
  const FetchOptions& options_;
  const std::function<void(Snapshot&)>& choose_;
  const Settings settings_ = Settings::from_environment();
  const RepositoryCache cache_{settings_.cache, repository_};
  std::optional<std::string> fixed_commit_;
  std::optional<CachedSnapshot> cached_;  // It is set if the cache alone can serve.
  std::string cache_lacks_ = "does not have it";
  std::exception_ptr cached_fault_;
};

}  // namespace

Fetched fetch(const Repository& repository, const FetchOptions& options,
              const std::function<void(Snapshot&)>& choose) {
  return Fetcher(repository, options, choose).run();
}

}  // namespace trainer::hub
