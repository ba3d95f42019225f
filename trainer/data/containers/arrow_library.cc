#include "trainer/data/containers/arrow_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "core/error.h"

namespace trainer {
namespace {

constexpr const char* kFileName = "libtrainer_arrow.so";

// A build puts the library beside the program. An archive has it in lib/, which is on the program's search
// path.
ArrowLibrary load(const std::string& path) {
  const auto refuse = [&] {
    throw Error(fmt::format(
        "{}: Parquet, Arrow and CSV files are read by {}, which cannot be loaded ({}); it belongs beside the "
        "program or in its archive's lib folder, so link to the program instead of copying it",
        path, kFileName, ::dlerror()));
  };
  std::error_code unknown;
  const auto beside = std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path() / kFileName;
  // The library is never closed, since Arrow may keep a thread.
  void* handle = ::dlopen(std::filesystem::exists(beside, unknown) ? beside.c_str() : kFileName, RTLD_LAZY);
  if (handle == nullptr) refuse();
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(handle, name));
    if (function == nullptr) refuse();
  };
  ArrowLibrary library;
  find(library.open_parquet, "trainer_arrow_open_parquet");
  find(library.open_ipc, "trainer_arrow_open_ipc");
  find(library.next, "trainer_arrow_next");
  find(library.close, "trainer_arrow_close");
  find(library.split_row, "trainer_arrow_split_row");
  return library;
}

}  // namespace

const ArrowLibrary& arrow_library(const std::string& path) {
  static const ArrowLibrary kLibrary = load(path);
  return kLibrary;
}

TrainerArrowCaller keeping_cause_in(std::string& cause) {
  return {&cause, [](void* context, const char* text) { *static_cast<std::string*>(context) = text; }};
}

}  // namespace trainer
