#include "trainer/hub/libraries.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "core/error.h"

namespace trainer::hub {

// The libraries are never closed, since libcurl may leave a thread in a look-up of a host.
void* find_function(const char* library, const char* name) {
  void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw Error(
        fmt::format("a download needs {}: {}; add its folder to LD_LIBRARY_PATH, or set "
                    "HF_HUB_OFFLINE=1 to use only the cache",
                    library, ::dlerror()));
  }
  void* function = ::dlsym(handle, name);
  if (function == nullptr) throw Error(fmt::format("{} lacks {}; use a newer version", library, name));
  return function;
}

const Curl& curl() {
  static const Curl kCurl = [] {
    const Curl loaded;
    if (const CURLcode code = loaded.global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK)
      throw Error(fmt::format("libcurl cannot start: {}", loaded.easy_strerror(code)));
    return loaded;
  }();
  return kCurl;
}

const Evp& evp() {
  static const Evp kEvp;
  return kEvp;
}

}  // namespace trainer::hub
