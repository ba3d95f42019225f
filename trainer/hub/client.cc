#include "trainer/hub/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/json/json.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/hub/progress.h"

namespace trainer::hub {
namespace {

using Cause = Unavailable::Cause;
using std::chrono::milliseconds;

constexpr int kMostRedirects = 20;
constexpr int kRetries = 5;
constexpr milliseconds kFirstPause(500);
constexpr int64_t kLongestPauseSeconds = 300;  // The hub limits requests over windows of five minutes.
constexpr int64_t kMostListedEntries = 1'000'000;
constexpr int kMostPages = 10'000;
constexpr int64_t kLargestFile = int64_t{1} << 42;

bool is_transient(int status) {
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

// An ETag has quotes, and may be marked as weak.
std::string hash_in(const Response& response) {
  std::string tag = response.header("x-linked-etag");
  if (tag.empty()) tag = response.header("etag");
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

// Returns the URL in a header such as `<https://host/page-2>; rel="next"`, or "".
std::string next_page(const Response& response) {
  const std::string links = response.header("link");
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  const size_t open = links.rfind('<', relation);
  const size_t close = links.find('>', open);
  if (relation == std::string::npos || close == std::string::npos) return "";
  return links.substr(open + 1, close - open - 1);
}

// Returns the offset at which the body starts, or nothing if the response does not say.
std::optional<int64_t> first_byte_of(const Response& response) {
  if (response.status != 206) return 0;
  constexpr std::string_view kUnit = "bytes ";
  const std::string range = response.header("content-range");
  if (!range.starts_with(kUnit)) return std::nullopt;
  return parse_integer(range.substr(kUnit.size(), range.find('-') - kUnit.size()));
}

// Reads one page of a listing. Returns the number of its entries, which include folders.
int64_t add_page(const std::string& text, Listing& listing) {
  const UnorderedJson page = parse_json(text);
  if (!page.is_array()) throw InputError("it is no list of files");
  for (const UnorderedJson& entry : page) {
    if (!entry.is_object()) throw InputError("it is no list of files");
    if (json_field(entry, "type") != "file") continue;
    const std::string& path = string_field(entry, "path");
    if (!is_contained_path(path))
      throw InputError(fmt::format("the file name {} is not a plain path within the cache", excerpt(path)));
    const UnorderedJson& size = json_field(entry, "size");
    listing[path] = size.is_number_integer() ? size.get<int64_t>() : -1;
  }
  return std::ssize(page);
}

}  // namespace

Client::Client(const Settings& settings, const Repository& repository, const std::function<void()>& poll)
    : settings_(settings),
      repository_(repository),
      poll_(poll),
      origin_(origin_of(settings.endpoint).value_or("")),
      token_(read_token()),
      session_(poll) {
  if (origin_.empty()) throw InputError("HF_ENDPOINT must be a URL such as https://huggingface.co");
}

std::string Client::api_url() const {
  return fmt::format("{}/api/{}/{}", settings_.endpoint,
                     repository_.kind == Repository::Kind::kDataset ? "datasets" : "models", repository_.id);
}

std::string Client::file_url(const std::string& commit, const std::string& path) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint,
                     Repository{repository_.kind, repository_.id}.name(), commit,
                     percent_encode(path, /*keep_slashes=*/true));
}

std::string Client::resolve(bool retries) {
  const std::string what = "revision " + repository_.revision;
  std::string text;
  read_text(api_url() + "/revision/" + percent_encode(repository_.revision, /*keep_slashes=*/false), what,
            retries, text);
  std::string commit;
  try {
    const UnorderedJson answer = parse_json(text);
    commit = answer.is_object() ? string_field(answer, "sha") : "";
  } catch (const InputError& error) {
    refuse_answer(what, error.what());
  }
  if (!is_hash(commit)) refuse_answer(what, fmt::format("{} is no commit", excerpt(commit)));
  return commit;
}

Listing Client::list(const std::string& commit, bool retries) {
  const std::string what = "the list of files";
  Listing listing;
  int64_t entries = 0;
  std::string url = fmt::format("{}/tree/{}?recursive=true", api_url(), commit);
  for (int pages = 1; !url.empty(); ++pages) {
    std::string text;
    url = next_page(read_text(url, what, retries, text));
    if (url.starts_with('/')) url.insert(0, origin_);
    try {
      entries += add_page(text, listing);
    } catch (const InputError& error) {
      refuse_answer(what, error.what());
    }
    if (entries > kMostListedEntries || pages > kMostPages) {
      refuse_answer(what, fmt::format("it has more than {} entries or {} pages",
                                      with_commas(kMostListedEntries), with_commas(kMostPages)));
    }
  }
  return listing;
}

RemoteFile Client::describe(const std::string& commit, const std::string& path, int64_t listed_size) {
  const Request request{.url = file_url(commit, path), .timeout = settings_.metadata_timeout};
  const Response response =
      call_with_retries({.what = path, .attempt = [&] { return follow_redirects(request); }});
  std::optional<int64_t> size = parse_integer(response.header("x-linked-size"));
  if (!size && response.succeeded()) size = parse_integer(response.header("content-length"));
  RemoteFile file{path, size.value_or(listed_size), hash_in(response)};
  if (!is_hash(file.hash)) refuse_answer(path, fmt::format("its ETag {} is no hash", excerpt(file.hash)));
  if (file.size < 0 || file.size > kLargestFile) refuse_answer(path, "it gives no credible size");
  return file;
}

void Client::download(const std::string& commit, const RemoteFile& file, int64_t offset,
                      const Receiver& receive) {
  const auto attempt = [&] {
    // A connection may break after the last byte, and a request for no bytes would be refused.
    if (offset == file.size) return Response{.status = 200};
    Request request{.url = file_url(commit, file.path), .timeout = settings_.download_timeout};
    if (offset > 0) request.headers.push_back(fmt::format("Range: bytes={}-", offset));
    bool began = false;
    request.receive = [&](const Response& response, std::string_view bytes) {
      if (!std::exchange(began, true)) {
        const std::optional<int64_t> first = first_byte_of(response);
        if (first != 0 && first != offset) refuse_answer(file.path, "it sends another range than was asked");
        offset = *first;
      }
      if (std::ssize(bytes) > file.size - offset) {
        refuse_answer(file.path,
                      fmt::format("it sends more than the {} bytes that it stated", with_commas(file.size)));
      }
      receive(offset, bytes);
      offset += std::ssize(bytes);
    };
    Response response = follow_redirects(std::move(request));
    if (response.succeeded() && offset < file.size) {
      throw TransferError(
          fmt::format("it ended after {} of {} bytes", with_commas(offset), with_commas(file.size)),
          TransferError::Kind::kInterrupted);
    }
    return response;
  };
  call_with_retries({.what = file.path, .attempt = attempt, .progress = [&] { return offset; }});
}

// The token goes only to the endpoint's own scheme, host and port, and only until a redirect has left them.
Response Client::follow_redirects(Request request) {
  using enum TransferError::Kind;
  const std::vector<std::string> headers = std::move(request.headers);
  bool at_endpoint = true;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::optional<std::string> origin = origin_of(request.url);
    if (!origin) throw TransferError("it leads to an address that is not HTTP or HTTPS", kPermanent);
    if (origin_.starts_with("https:") && !origin->starts_with("https:"))
      throw TransferError("it leads from HTTPS to plain HTTP", kPermanent);
    at_endpoint = at_endpoint && origin == origin_;
    request.headers = headers;
    request.headers.emplace_back("Accept-Encoding: identity");
    if (token_ && at_endpoint) request.headers.push_back("Authorization: Bearer " + token_->secret);
    Response response = session_.perform(request);
    // The hub states a large file's hash in the redirect to its storage, whose own ETag means something else.
    const bool describes_file =
        !request.receive && (response.headers.contains("x-linked-etag") || is_hash(hash_in(response)));
    if (response.redirect.empty() || describes_file) return response;
    request.url = std::move(response.redirect);
  }
  throw TransferError("it redirects without end", kPermanent);
}

Response Client::call_with_retries(const Call& call) {
  int64_t furthest = call.progress();
  for (int failures = 0;; ++failures) {
    std::string cause;
    std::optional<int64_t> asked_pause;
    try {
      Response response = call.attempt();
      if (response.succeeded() || !response.redirect.empty()) return response;
      if (!is_transient(response.status)) refuse(response, call);
      cause = fmt::format("HTTP status {}", response.status);
      asked_pause = parse_integer(response.header("retry-after"));
    } catch (const TransferError& error) {
      cause = error.what();
      // A mistyped path must not wait for retries on a machine without a network.
      const bool unreachable = call.is_first && error.kind() == TransferError::Kind::kNoConnection;
      if (unreachable || error.kind() == TransferError::Kind::kPermanent) {
        throw Unavailable(fmt::format("cannot get {} from {}: {}{}", call.what, origin_, cause,
                                      unreachable ? "; check the network, https_proxy and HF_ENDPOINT" : ""),
                          call.is_first ? Cause::kUnknownName : Cause::kRefused);
      }
    }
    if (call.progress() > furthest) {
      furthest = call.progress();
      failures = 0;
    }
    const std::string failure = fmt::format("cannot get {} from {}: {}", call.what, origin_, cause);
    if (!call.retries) throw Unavailable(failure, Cause::kHubFailure);
    if (failures == kRetries) {
      throw Unavailable(
          fmt::format("{}, after {} tries; run the same command again later, and it goes on from "
                      "what it has",
                      failure, kRetries + 1),
          Cause::kHubFailure);
    }
    const milliseconds pause =
        asked_pause ? std::chrono::seconds(std::clamp<int64_t>(*asked_pause, 0, kLongestPauseSeconds))
                    : kFirstPause * (1 << failures);
    tell(fmt::format("warning: {}: {}; trying again in {:g} s", repository_.name(), failure,
                     static_cast<double>(pause.count()) / 1000));
    for (const auto end = std::chrono::steady_clock::now() + pause; std::chrono::steady_clock::now() < end;) {
      poll_();
      std::this_thread::sleep_for(milliseconds(50));
    }
  }
}

Response Client::read_text(const std::string& url, const std::string& what, bool retries, std::string& text) {
  Request request{.url = url, .timeout = settings_.metadata_timeout};
  request.receive = [&](const Response& /*response*/, std::string_view bytes) {
    if (std::ssize(text) + std::ssize(bytes) > kMaxJsonBytes)
      refuse_answer(what, "it is longer than " + byte_size(kMaxJsonBytes));
    text += bytes;
  };
  const auto attempt = [&] {
    text.clear();
    return follow_redirects(request);
  };
  return call_with_retries(
      {.what = what, .retries = retries, .is_first = !std::exchange(has_asked_, true), .attempt = attempt});
}

// The server's own message is not shown, since it might repeat the token.
void Client::refuse(const Response& response, const Call& call) const {
  const std::string code = response.header("x-error-code");
  const char* kind = repository_.kind == Repository::Kind::kDataset ? "dataset" : "model";
  const std::string page = fmt::format("{}/{}", origin_, Repository{repository_.kind, repository_.id}.name());
  if (code == "GatedRepo") {
    throw Unavailable(
        token_ ? fmt::format("this {} is gated, and the token in {} has no access to it; accept its terms at "
                             "{} with that account, and let the token read gated repositories",
                             kind, token_->place, page)
               : fmt::format("this {} is gated; accept its terms at {}, and set HF_TOKEN to a token of that "
                             "account",
                             kind, page),
        Cause::kRefused);
  }
  if (code == "RevisionNotFound") {
    throw Unavailable(fmt::format("this {} has no revision {}; name a branch, a tag or a commit of {}", kind,
                                  repository_.revision, page),
                      Cause::kRefused);
  }
  if (code == "DisabledRepo")
    throw Unavailable(fmt::format("the hub has disabled this {}; see {}", kind, page), Cause::kRefused);
  // The hub does not tell a stranger whether a repository is missing or private.
  const bool denied = response.status == 401 || response.status == 403 || response.status == 404;
  if (code == "RepoNotFound" || (denied && call.is_first)) {
    throw Unavailable(
        fmt::format(
            "{} was not found at {} (HTTP status {}): the {} does not exist, or is private; check the "
            "name, {}",
            repository_.id, origin_, response.status, kind,
            token_ ? fmt::format("and that the token in {} is valid and may read it", token_->place)
                   : "or set HF_TOKEN to a token that may read it"),
        Cause::kUnknownName);
  }
  const bool needs_access = response.status == 401 || response.status == 403;
  throw Unavailable(
      fmt::format("cannot get {} from {}: HTTP status {}; {}see {}", call.what, origin_, response.status,
                  needs_access ? "check that HF_TOKEN may read it, and " : "", page),
      Cause::kRefused);
}

void Client::refuse_answer(const std::string& what, const std::string& fault) const {
  throw InputError(fmt::format("{}: the answer of {} for {} is refused: {}; check HF_ENDPOINT and any proxy",
                               repository_.name(), origin_, what, fault));
}

}  // namespace trainer::hub
