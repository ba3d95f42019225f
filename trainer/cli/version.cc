#include "trainer/cli/version.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <hwy/base.h>
#include <oneapi/dnnl/dnnl_version.h>
#include <ucc/api/ucc_version.h>

#include <CLI/Version.hpp>
#include <cstddef>
#include <nlohmann/json_fwd.hpp>

#include "trainer/setup/hardware.h"

namespace trainer {

// The build writes it into a file of its own, so that a new commit recompiles nothing else.
extern const char kCommit[];

namespace {

constexpr std::string_view kVersion = "0.1.0";

// Libraries that only some builds link, or that the host may supply, are asked as they were loaded.
template <typename Function>
Function* loaded(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
}

// The version is encoded as major * 10000 + minor * 100 + patch.
std::string entry(const char* library, size_t version) {
  return fmt::format(", {} {}.{}.{}", library, version / 10000, version / 100 % 100, version % 100);
}

std::string cuda_libraries() {
  const std::optional<int> runtime = cuda_version();
  if (!runtime) return "";
  std::string text = fmt::format("CUDA {}.{}", *runtime / 1000, *runtime % 1000 / 10);
  // These libraries are not linked, since a run loads them only when it needs them.
  for (const char* file : {"libcublasLt.so.13", "libcudnn_graph.so.9", "libnccl.so.2"})
    ::dlopen(file, RTLD_NOW | RTLD_GLOBAL);
  auto* const blas = loaded<size_t()>("cublasLtGetVersion");
  text += blas != nullptr ? entry("cuBLASLt", blas()) : ", no cuBLASLt";
  auto* const cudnn = loaded<size_t()>("cudnnGetVersion");
  text += cudnn != nullptr ? entry("cuDNN", cudnn()) : ", no cuDNN";
  auto* const nccl = loaded<int(int*)>("ncclGetVersion");
  int version = 0;
  return text + (nccl != nullptr && nccl(&version) == 0 ? entry("NCCL", version) : ", no NCCL");
}

std::string other_libraries() {
  std::string text =
      fmt::format("CLI11 {}, nlohmann/json {}.{}.{}", CLI11_VERSION, NLOHMANN_JSON_VERSION_MAJOR,
                  NLOHMANN_JSON_VERSION_MINOR, NLOHMANN_JSON_VERSION_PATCH) +
      entry("fmt", FMT_VERSION);
  if (auto* const ask = loaded<unsigned()>("XXH_versionNumber")) text += entry("xxHash", ask());
  for (const auto& [library, function] :
       {std::pair{"utf8proc ", "utf8proc_version"}, std::pair{"zlib ", "zlibVersion"},
        std::pair{"zstd ", "ZSTD_versionString"}, std::pair{"", "sf_version_string"}}) {
    if (auto* const ask = loaded<const char*()>(function)) text += fmt::format(", {}{}", library, ask());
  }
  return text;
}

}  // namespace

std::string version_text() {
  const std::string cuda = cuda_libraries();
  return fmt::format(
      "trainer {}\ncommit     {}\nback ends  cpu{}\ncpu        oneDNN {}.{}.{}, Highway {}.{}.{}, UCC "
      "{}\n{}also       {}\ncompiler   GCC {}",
      kVersion, +kCommit, cuda.empty() ? "" : ", cuda", DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR,
      DNNL_VERSION_PATCH, HWY_MAJOR, HWY_MINOR, HWY_PATCH, UCC_VERSION_STRING,
      cuda.empty() ? "" : "cuda       " + cuda + "\n", other_libraries(), __VERSION__);
}

}  // namespace trainer
