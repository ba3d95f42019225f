#include "trainer/hub/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "core/arithmetic.h"
#include "core/file.h"
#include "core/io/file_lock.h"
#include "core/text.h"
#include "trainer/hub/libraries.h"
#include "trainer/hub/progress.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t kConnections = 4;

int64_t size_or_zero(const fs::path& path) {
  std::error_code absent;
  const uintmax_t size = fs::file_size(path, absent);
  return absent ? 0 : static_cast<int64_t>(size);
}

// A blob that is being downloaded. Where locks do not keep other hosts out, they write the same bytes at the
// same offsets, so the file is neither appended to nor truncated.
class PartialFile {
 public:
  explicit PartialFile(fs::path path)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (!file_.valid()) fail("create");
  }

  void write(int64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), offset);
      if (written < 0) fail("write");
      bytes.remove_prefix(written);
      offset += written;
    }
  }

  void sync() const {
    if (::fsync(file_.get()) != 0) fail("write");
  }

  // Hashes what is on disk in the way that `expected` was hashed.
  std::string hash_like(const RemoteFile& expected, const std::function<void()>& poll) const {
    const Evp& openssl = evp();
    const auto check = [](bool succeeded) {
      if (!succeeded) throw Error("OpenSSL cannot compute the hash of a download");
    };
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(openssl.MD_CTX_new(),
                                                                     openssl.MD_CTX_free);
    const bool is_git_blob = expected.hash.size() == 40;
    check(context && openssl.DigestInit_ex(context.get(), is_git_blob ? openssl.sha1() : openssl.sha256(),
                                           nullptr) == 1);
    if (is_git_blob) {
      const std::string header = fmt::format("blob {}", expected.size) + '\0';
      check(openssl.DigestUpdate(context.get(), header.data(), header.size()) == 1);
    }
    std::vector<char> block(kMebibyte);
    for (int64_t offset = 0;;) {
      const ssize_t count = ::pread(file_.get(), block.data(), block.size(), offset);
      if (count < 0) fail("read");
      if (count == 0) break;
      check(openssl.DigestUpdate(context.get(), block.data(), count) == 1);
      offset += count;
      poll();
    }
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    check(openssl.DigestFinal_ex(context.get(), digest.data(), &length) == 1);
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), ""));
  }

 private:
  [[noreturn]] void fail(const char* action) const {
    throw Error(fmt::format("{}: cannot {}: {}; make room, or set HF_HUB_CACHE to another folder",
                            path_.string(), action, system_error_text()));
  }

  fs::path path_;
  FileDescriptor file_;
};

class Download {
 public:
  Download(const Settings& settings, const Repository& repository, const RepositoryCache& cache,
           const std::string& commit)
      : settings_(settings), repository_(repository), cache_(cache), commit_(commit) {}

  void run(const Listing& wanted) {
    std::vector<RemoteFile> files;
    files.reserve(wanted.size());
    for (const auto& [path, size] : wanted) files.push_back({path, size});
    for_each_file(files, [&](Client& client, RemoteFile& file) {
      file = client.describe(commit_, file.path, file.size);
    });
    cache_.create_folders();
    // Another commit may have the same contents.
    std::erase_if(files, [&](const RemoteFile& file) {
      const bool is_here = has_blob(file);
      if (is_here) cache_.link(commit_, file);
      return is_here;
    });
    if (files.empty()) return;

    check_space(files);
    int64_t total = 0;
    for (const RemoteFile& file : files) total += file.size;
    tell(fmt::format("downloading {} of {} at {:.7}, {}",
                     files.size() == 1 ? files[0].path : with_commas(std::ssize(files)) + " files",
                     repository_.name(), commit_, byte_size(total)));
    ProgressMeter meter(repository_.name(), total);
    for_each_file(files, [&](Client& client, const RemoteFile& file) {
      fetch_blob(client, file, meter);
      cache_.link(commit_, file);
    });
    meter.finish();
  }

 private:
  bool has_blob(const RemoteFile& file) const {
    return fs::is_regular_file(cache_.blob(file.hash)) && size_or_zero(cache_.blob(file.hash)) == file.size;
  }

  void check_space(const std::vector<RemoteFile>& files) const {
    std::map<std::string, int64_t> missing;
    for (const RemoteFile& file : files) {
      const int64_t present =
          std::max(size_or_zero(cache_.partial_blob(file.hash)), size_or_zero(cache_.blob(file.hash)));
      missing[file.hash] = std::max<int64_t>(file.size - present, 0);
    }
    int64_t needed = 0;
    for (const auto& [hash, bytes] : missing) needed += bytes;
    std::error_code error;
    const fs::space_info space = fs::space(cache_.folder(), error);
    // Some network file systems report no size.
    if (error || space.capacity == 0 || std::cmp_greater_equal(space.available, needed)) return;
    throw InputError(fmt::format(
        "{}: the download needs {}, and {} has {} free; make room, or set HF_HUB_CACHE to another folder",
        repository_.name(), byte_size(needed), settings_.cache.string(),
        byte_size(static_cast<int64_t>(space.available))));
  }

  void fetch_blob(Client& client, const RemoteFile& file, ProgressMeter& meter) {
    const LockFile lock(cache_.lock(file.hash), [&] {
      if (!told_of_waiting_.exchange(true)) tell("waiting for another process to download " + file.path);
      poll();
    });
    if (has_blob(file)) return meter.add_found(file.size);
    const fs::path path = cache_.partial_blob(file.hash);
    if (size_or_zero(path) > file.size) fs::remove(path);
    // A partial file may have been damaged while it lay there, so a wrong hash earns one new start.
    for (bool is_second_try = false;; is_second_try = true) {
      const PartialFile partial(path);
      int64_t end = size_or_zero(path);
      meter.add_found(end);
      client.download(commit_, file, end, [&](int64_t offset, std::string_view bytes) {
        partial.write(offset, bytes);
        if (offset != end) meter.add_found(offset - end);
        meter.add_received(std::ssize(bytes));
        end = offset + std::ssize(bytes);
      });
      const std::string hash = partial.hash_like(file, [&] { poll(); });
      if (hash == file.hash) {
        partial.sync();
        break;
      }
      fs::remove(path);
      meter.add_found(-file.size);
      const std::string fault = fmt::format("{}: {} arrived damaged: its hash is {}, and the hub states {}",
                                            repository_.name(), file.path, hash, file.hash);
      if (is_second_try) throw InputError(fault + "; check HF_ENDPOINT and any proxy, and try again");
      tell(fmt::format("warning: {}; downloading it again", fault));
    }
    std::error_code error;
    fs::rename(path, cache_.blob(file.hash), error);
    if (error && !has_blob(file))
      throw Error(fmt::format("{}: cannot rename: {}", path.string(), error.message()));
  }

  void poll() const {
    keep_alive();
    if (has_failed_) throw Error("another file of the download has failed");
  }

  // The first failure ends the work on all files, and is thrown.
  void for_each_file(std::vector<RemoteFile>& files, const std::function<void(Client&, RemoteFile&)>& work) {
    std::atomic<size_t> next = 0;
    std::exception_ptr failure;
    const auto work_until_done = [&] {
      try {
        Client client(settings_, repository_, [&] { poll(); });
        for (size_t index = next++; index < files.size() && !has_failed_; index = next++)
          work(client, files[index]);
      } catch (...) {
        if (!has_failed_.exchange(true)) failure = std::current_exception();
      }
    };
    std::vector<std::jthread> threads;
    while (threads.size() + 1 < std::min(kConnections, files.size())) threads.emplace_back(work_until_done);
    work_until_done();
    threads.clear();
    if (failure) std::rethrow_exception(failure);
  }

  const Settings& settings_;
  const Repository& repository_;
  const RepositoryCache& cache_;
  const std::string& commit_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> told_of_waiting_ = false;
};

}  // namespace

void download_files(const Settings& settings, const Repository& repository, const RepositoryCache& cache,
                    const std::string& commit, const Listing& wanted) {
  if (!wanted.empty()) Download(settings, repository, cache, commit).run(wanted);
}

}  // namespace trainer::hub
