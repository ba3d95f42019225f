// Loads libcurl and OpenSSL's hashes on first use, so that a run that downloads nothing does not need them.
#pragma once

#include <curl/curl.h>
#include <openssl/evp.h>

namespace trainer::hub {

// A library that cannot be loaded, or that lacks the function, is an Error.
void* find_function(const char* library, const char* name);

#define TRAINER_FUNCTION(library, prefix, name) \
  decltype(&::prefix##name) name =              \
      reinterpret_cast<decltype(&::prefix##name)>(find_function(library, #prefix #name))
#define TRAINER_CURL_FUNCTION(name) TRAINER_FUNCTION("libcurl.so.4", curl_, name)
#define TRAINER_EVP_FUNCTION(name) TRAINER_FUNCTION("libcrypto.so.3", EVP_, name)

struct Curl {
  TRAINER_CURL_FUNCTION(global_init);
  TRAINER_CURL_FUNCTION(easy_init);
  TRAINER_CURL_FUNCTION(easy_cleanup);
  TRAINER_CURL_FUNCTION(easy_reset);
  TRAINER_CURL_FUNCTION(easy_setopt);
  TRAINER_CURL_FUNCTION(easy_perform);
  TRAINER_CURL_FUNCTION(easy_getinfo);
  TRAINER_CURL_FUNCTION(easy_nextheader);
  TRAINER_CURL_FUNCTION(easy_strerror);
  TRAINER_CURL_FUNCTION(slist_append);
  TRAINER_CURL_FUNCTION(slist_free_all);
  TRAINER_CURL_FUNCTION(url);
  TRAINER_CURL_FUNCTION(url_cleanup);
  TRAINER_CURL_FUNCTION(url_set);
  TRAINER_CURL_FUNCTION(url_get);
  TRAINER_CURL_FUNCTION(free);
};

// NOLINTBEGIN(readability-identifier-naming): the names are OpenSSL's.
struct Evp {
  TRAINER_EVP_FUNCTION(MD_CTX_new);
  TRAINER_EVP_FUNCTION(MD_CTX_free);
  TRAINER_EVP_FUNCTION(DigestInit_ex);
  TRAINER_EVP_FUNCTION(DigestUpdate);
  TRAINER_EVP_FUNCTION(DigestFinal_ex);
  TRAINER_EVP_FUNCTION(sha1);
  TRAINER_EVP_FUNCTION(sha256);
};
// NOLINTEND(readability-identifier-naming)

#undef TRAINER_EVP_FUNCTION
#undef TRAINER_CURL_FUNCTION
#undef TRAINER_FUNCTION

const Curl& curl();
const Evp& evp();

}  // namespace trainer::hub
