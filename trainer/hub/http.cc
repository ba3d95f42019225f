#include "trainer/hub/http.h"

#include <fmt/format.h>

#include <exception>
#include <new>
#include <utility>

#include "core/text.h"
#include "trainer/hub/libraries.h"
#include "trainer/hub/settings.h"

namespace trainer::hub {
namespace {

constexpr long kConnectSeconds = 5;
constexpr long kBufferBytes = 512L * 1024;
// The body of a redirect or an error is read, so that the connection can be used again, but only this far.
constexpr size_t kMostDiscardedBytes = 65536;

// One request in progress. Exceptions cannot pass through libcurl, so its callbacks keep them here.
struct Transfer {
  void read_head() {
    long status = 0;
    const char* redirect = nullptr;
    if (curl().easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status) != CURLE_OK ||
        curl().easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect) != CURLE_OK) {
      throw Error("libcurl cannot describe a response");
    }
    response = {.status = static_cast<int>(status), .redirect = redirect != nullptr ? redirect : ""};
    for (curl_header* header = nullptr;
         (header = curl().easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;) {
      std::string& value = response.headers[lowercase(header->name)];
      value += (value.empty() ? "" : ", ") + std::string(header->value);
    }
  }

  static size_t on_body(char* bytes, size_t /*one*/, size_t count, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      if (self.response.status == 0) self.read_head();
      if (self.response.succeeded()) {
        self.request.receive(self.response, {bytes, count});
        return count;
      }
      self.discarded += count;
      return self.discarded <= kMostDiscardedBytes ? count : CURL_WRITEFUNC_ERROR;
    } catch (...) {
      self.failure = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  static int on_tick(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                     curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      self.poll();
      return 0;
    } catch (...) {
      self.failure = std::current_exception();
      return 1;
    }
  }

  CURL* handle;
  const Request& request;
  const std::function<void()>& poll;
  Response response;
  size_t discarded = 0;
  std::exception_ptr failure;
};

// The messages are libcurl's general ones, since its detailed ones may quote a URL.
[[noreturn]] void throw_transfer_error(CURL* handle, CURLcode code) {
  using enum TransferError::Kind;
  const std::string cause = curl().easy_strerror(code);
  long proxy_status = 0;
  if (curl().easy_getinfo(handle, CURLINFO_HTTP_CONNECTCODE, &proxy_status) == CURLE_OK &&
      proxy_status >= 400)
    throw TransferError(fmt::format("the proxy answers with HTTP status {}", proxy_status), kNoConnection);
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      throw TransferError(cause, kNoConnection);
    case CURLE_OPERATION_TIMEDOUT: {
      long sent_bytes = 0;
      const bool asked = curl().easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &sent_bytes) == CURLE_OK;
      throw TransferError(cause, asked && sent_bytes == 0 ? kNoConnection : kInterrupted);
    }
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw TransferError(cause + "; name a bundle of trusted certificates in SSL_CERT_FILE", kPermanent);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_LARGE:
      throw TransferError(cause, kPermanent);
    default:
      throw TransferError(cause, kInterrupted);
  }
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpSession::HttpSession(std::function<void()> poll)
    : poll_(std::move(poll)), handle_(curl().easy_init(), curl().easy_cleanup) {
  if (!handle_) throw std::bad_alloc();
}

Response HttpSession::perform(const Request& request) {
  CURL* const handle = handle_.get();
  const auto set = [&](CURLoption option, auto value) {
    if (const CURLcode code = curl().easy_setopt(handle, option, value); code != CURLE_OK)
      throw Error(fmt::format("libcurl refuses option {}: {}", +option, curl().easy_strerror(code)));
  };
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl().slist_free_all);
  for (const std::string& header : request.headers) {
    curl_slist* const first = curl().slist_append(headers.get(), header.c_str());
    if (first == nullptr) throw std::bad_alloc();
    if (!headers) headers.reset(first);
  }
  Transfer transfer{handle, request, poll_};
  curl().easy_reset(handle);
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "trainer");
  set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
  set(CURLOPT_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Otherwise a timeout would still wait for a look-up of the host that hangs.
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout.count()));
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);
  const Certificates certificates = find_certificates();
  if (!certificates.file.empty() || !certificates.folder.empty()) {
    const auto or_null = [](const std::string& path) { return path.empty() ? nullptr : path.c_str(); };
    for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO})
      set(option, or_null(certificates.file));
    for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH})
      set(option, or_null(certificates.folder));
  }

  const CURLcode code = curl().easy_perform(handle);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && transfer.discarded <= kMostDiscardedBytes) throw_transfer_error(handle, code);
  transfer.read_head();
  return std::move(transfer.response);
}

std::optional<std::string> origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl().url(), curl().url_cleanup);
  if (!parsed) throw std::bad_alloc();
  if (curl().url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    const bool found = curl().url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT) == CURLUE_OK;
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl().free);
    return found ? lowercase(text) : "";
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

}  // namespace trainer::hub
