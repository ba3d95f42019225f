#include "trainer/hub/settings.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/json/json.h"
#include "core/text.h"

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

// An empty variable counts as one that is not set.
std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == 0 ? std::nullopt : std::optional<std::string>(value);
}

bool is_on(const char* name) {
  const std::string value = lowercase(variable(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::optional<fs::path> path_variable(const char* name) {
  const std::optional<std::string> value = variable(name);
  const std::optional<std::string> home = variable("HOME");
  if (value && home && value->starts_with("~/")) return fs::path(*home) / value->substr(2);
  return value;
}

fs::path home_folder() {
  if (auto home = path_variable("HF_HOME")) return *home;
  return path_variable("XDG_CACHE_HOME").value_or(path_variable("HOME").value_or("") / ".cache") /
         "huggingface";
}

std::chrono::seconds timeout(const char* name) {
  constexpr int64_t kDefault = 10;
  constexpr int64_t kDay = 86400;
  const int64_t seconds = parse_integer(variable(name).value_or("")).value_or(kDefault);
  return std::chrono::seconds(std::clamp<int64_t>(seconds, 1, kDay));
}

std::optional<Token> checked_token(const std::string& text, const std::string& place) {
  constexpr const char* kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string::npos) return std::nullopt;
  const std::string secret = text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
  if (!std::ranges::all_of(secret, [](char c) { return c > ' ' && c <= '~'; })) {
    throw InputError(fmt::format(
        "{}: the token holds a space, a line break or a character that is not ASCII; copy it again", place));
  }
  return Token{secret, place};
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings{
      .endpoint = variable("HF_ENDPOINT").value_or("https://huggingface.co"),
      .cache = path_variable("HF_HUB_CACHE")
                   .value_or(path_variable("HUGGINGFACE_HUB_CACHE").value_or(home_folder() / "hub")),
      .metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  for (const char* name : {"TRANSFORMERS_OFFLINE", "HF_HUB_OFFLINE"}) {
    if (is_on(name)) settings.offline = name;
  }
  return settings;
}

std::optional<Token> read_token() {
  constexpr int64_t kMaxTokenBytes = 16384;
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::nullopt;
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (auto token = checked_token(variable(name).value_or(""), name)) return token;
  }
  const fs::path file = path_variable("HF_TOKEN_PATH").value_or(home_folder() / "token");
  // In a shared HF_HOME the file may be another user's, and public models need no token.
  try {
    return checked_token(read_small_file(file, kMaxTokenBytes), file.string());
  } catch (const InputError&) {
    if (::access(file.c_str(), R_OK) != 0) return std::nullopt;
    throw;
  }
}

Certificates find_certificates() {
  Certificates found{.folder = variable("SSL_CERT_DIR").value_or("")};
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (found.file.empty()) found.file = variable(name).value_or("");
  }
  // Debian, Red Hat, SUSE and Alpine keep their bundles in these places.
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (found.file.empty() && ::access(file, R_OK) == 0) found.file = file;
  }
  return found;
}

}  // namespace trainer::hub
