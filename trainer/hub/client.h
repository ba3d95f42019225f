// Asks the hub about one repository. It follows redirects, retries, and explains what the hub refuses.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "trainer/hub/http.h"
#include "trainer/hub/names.h"
#include "trainer/hub/settings.h"
#include "trainer/hub/unavailable.h"

namespace trainer::hub {

// The size of each file of a commit, by its path. Every path is contained in the repository.
using Listing = std::map<std::string, int64_t>;

struct RemoteFile {
  std::string path;
  int64_t size = 0;
  // This is git's SHA-1 of a small file, or the SHA-256 of a large one. It names the file's blob in the
  // cache.
  std::string hash;
};

// A failed request is an Unavailable, and an answer that makes no sense is an InputError. Only one thread may
// use a client at a time.
class Client {
 public:
  // `poll` is called at least every second during a request or a pause, and ends it by throwing.
  Client(const Settings& settings, const Repository& repository, const std::function<void()>& poll);

  // Returns the commit of the repository's revision. Without `retries`, the first failure counts.
  std::string resolve(bool retries);
  Listing list(const std::string& commit, bool retries);
  RemoteFile describe(const std::string& commit, const std::string& path, int64_t listed_size);

  // Receives the parts of a file in order, each with its offset. They start again at 0 if the server cannot
  // resume.
  using Receiver = std::function<void(int64_t offset, std::string_view bytes)>;
  // Downloads the file from `offset` on.
  void download(const std::string& commit, const RemoteFile& file, int64_t offset, const Receiver& receive);

 private:
  struct Call {
    std::string what;  // It names the thing that is asked for, in messages.
    bool retries = true;
    bool is_first = false;  // Whether it is still unknown that the hub can be reached and has the repository.
    // Makes one attempt. It throws a TransferError, or returns the last response.
    std::function<Response()> attempt;
    // Returns how far the attempts have come. One that came further than all before it is not counted.
    std::function<int64_t()> progress = [] { return 0; };
  };

  std::string api_url() const;
  std::string file_url(const std::string& commit, const std::string& path) const;
  Response follow_redirects(Request request);
  Response call_with_retries(const Call& call);
  Response read_text(const std::string& url, const std::string& what, bool retries, std::string& text);
  [[noreturn]] void refuse(const Response& response, const Call& call) const;
  [[noreturn]] void refuse_answer(const std::string& what, const std::string& fault) const;

  const Settings& settings_;
  const Repository& repository_;
  std::function<void()> poll_;
  std::string origin_;
  std::optional<Token> token_;
  HttpSession session_;
  bool has_asked_ = false;
};

}  // namespace trainer::hub
