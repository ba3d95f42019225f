#include "comm/ucc/library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <strings.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "comm/collectives/library_settings.h"
#include "core/error.h"

namespace trainer::ucc {
namespace {

// These follow UCC's logging interface, whose header it does not install.
constexpr int kErrorLevel = 1;
enum class Handled : int { kStop, kContinue };
using LogHandler = Handled (*)(const char* file, unsigned line, const char* function, int level,
                               const void* component, const char* format, va_list arguments);

struct FirstError {
  std::mutex mutex;
  std::optional<std::string> text;
};

FirstError& first_error() {
  static FirstError the_error;
  return the_error;
}

Handled note_error(const char* /*file*/, unsigned /*line*/, const char* /*function*/, int level,
                   const void* /*component*/, const char* format, va_list arguments) {
  if (level != kErrorLevel) return Handled::kContinue;
  std::array<char, 1024> text{};
  const bool formatted = std::vsnprintf(text.data(), text.size(), format, arguments) >= 0;
  const std::scoped_lock lock(first_error().mutex);
  if (!first_error().text) first_error().text = formatted ? text.data() : format;
  return Handled::kStop;
}

void configure_ucx(bool one_host) {
  default_setting("UCX_LOG_FILE", "stderr");
  default_setting("UCX_ERROR_SIGNALS", "");
  default_setting("UCX_DEBUG_SIGNO", "0");
  default_setting("UCX_WARN_UNUSED_ENV_VARS", "n");
  default_setting("UCX_VFS_ENABLE", "n");
  // The memory hooks serve only to cache registrations with a network adapter.
  if (one_host) default_setting("UCX_MEM_EVENTS", "n");
  // The cma transport is excluded because it reads a peer's memory directly, and so fails by itself when that
  // peer dies. The posix transport is excluded because it needs room in /dev/shm, and leaves its files there
  // after a kill. System V segments are ordinary memory, which goes with the last process that uses it.
  default_setting("UCX_TLS", one_host ? "sysv,self" : "^cma,cuda,posix");
  default_setting("UCX_MODULES", one_host ? "^cma,cuda,ib,rdmacm" : "^cma,cuda");
}

void configure_ucc() {
  default_setting("UCC_LOG_FILE", "stderr");
  // At the level "fatal", a failed collective would leave no error in the log.
  if (const char* level = std::getenv("UCC_LOG_LEVEL"); level != nullptr && ::strcasecmp(level, "fatal") == 0)
    force_setting("UCC_LOG_LEVEL", "error");
  default_setting("UCC_CLS", "basic");
  // With throttling, an idle context would ignore most calls to make progress.
  force_setting("UCC_THROTTLE_PROGRESS", "0");
  default_setting("UCC_CL_BASIC_TLS", "ucp,self");
  default_setting("UCC_MC_CPU_MPOOL_ELEM_SIZE", std::to_string(kPieceBytes));
  default_setting("UCC_MC_CPU_MPOOL_MAX_ELEMS", "2");
  // Reduce-scatter, then all-gather: one rank sums each element and the others copy it. Left to itself,
  // UCC changes algorithm with the size, and in some of them every rank does its own sum.
  force_setting("UCC_TL_UCP_TUNE",
                "allreduce:0-inf:@sra_knomial#reduce_scatter:0-inf:@ring#allgather:0-inf:@ring#"
                "bcast:0-inf:@knomial");
  // The order of the sum must not follow the machine's topology.
  force_setting("UCC_TL_UCP_ALLREDUCE_SRA_KN_RADIX", "2");
  force_setting("UCC_TL_UCP_REDUCE_SCATTER_RING_BIDIRECTIONAL", "n");
  force_setting("UCC_TL_UCP_RANKS_REORDERING", "n");
}

void* open_library() {
  void* handle = ::dlopen("libucc.so.1", RTLD_NOW | RTLD_GLOBAL);  // Never closed: UCX may keep a thread.
  if (handle == nullptr) {
    throw Error(
        fmt::format("several CPU ranks need UCC: {}; add its folder to LD_LIBRARY_PATH", ::dlerror()));
  }
  return handle;
}

}  // namespace

void* find_function(const char* name) {
  static void* const handle = open_library();
  void* function = ::dlsym(handle, name);
  if (function == nullptr)
    throw Error(fmt::format("libucc.so.1 lacks {}; use UCC {}", name, UCC_VERSION_STRING));
  return function;
}

Library load_library(bool one_host) {
  configure_ucx(one_host);
  configure_ucc();
  static std::once_flag once;
  std::call_once(once, [] {
    reinterpret_cast<void (*)(LogHandler)>(find_function("ucc_log_push_handler"))(note_error);
  });
  return {};
}

std::optional<std::string> logged_error() {
  const std::scoped_lock lock(first_error().mutex);
  return first_error().text;
}

}  // namespace trainer::ucc
