#include "cuda/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "core/error.h"

namespace trainer::cuda {

void* SharedLibrary::load() const {
  if (void* handle = ::dlopen(file, RTLD_NOW)) return handle;
  throw Error(fmt::format("cannot load {}: {}; install {}, and add its folder to LD_LIBRARY_PATH", file,
                          ::dlerror(), package));
}

void* SharedLibrary::find(const char* function) const {
  if (void* address = ::dlsym(load(), function)) return address;
  throw Error(fmt::format("cannot use {}: {}; replace it with {}", file, ::dlerror(), package));
}

}  // namespace trainer::cuda
