// Makes single HTTP requests through libcurl. The caller follows redirects, and so decides who gets a token.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace trainer::hub {

struct Response {
  // Returns "" if there is no such header. The name is in lower case.
  std::string header(const std::string& name) const;
  bool succeeded() const { return status >= 200 && status < 300; }

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string redirect;  // The absolute URL of a redirect. It may be signed, so no message shows it.
};

struct Request {
  std::string url;
  std::vector<std::string> headers;
  std::chrono::seconds timeout{};  // The request fails once the server has sent nothing for so long.
  // This receives the body of a successful response, in parts. Without it, the request is a HEAD.
  std::function<void(const Response&, std::string_view)> receive;
};

// No complete response came.
class TransferError : public Error {
 public:
  enum class Kind : uint8_t {
    kNoConnection,  // The host is unknown, or it or a proxy does not accept a connection.
    kInterrupted,
    kPermanent,  // Another try would fail in the same way, as with a certificate that is not trusted.
  };

  TransferError(const std::string& message, Kind kind) : Error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Keeps its connections open between requests. Only one thread may use it at a time.
class HttpSession {
 public:
  // `poll` is called at least every second during a request, and ends it by throwing.
  explicit HttpSession(std::function<void()> poll);

  // What `receive` or `poll` throws is passed on.
  Response perform(const Request& request);

 private:
  std::function<void()> poll_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// Returns a text such as "https://huggingface.co" or "http://127.0.0.1:8000", without a user or a password.
// Returns nothing unless `url` is a valid HTTP or HTTPS URL.
std::optional<std::string> origin_of(const std::string& url);

}  // namespace trainer::hub
