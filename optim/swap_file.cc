#include "optim/swap_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "core/text.h"

namespace trainer {

SwapFile::SwapFile(const char* key, std::string folder, int64_t bytes) : folder_(std::move(folder)) {
  std::error_code ignored;  // Creating the file reports the cause.
  std::filesystem::create_directories(folder_, ignored);
  std::string path = folder_ + "/swap-XXXXXX";
  cached_ = FileDescriptor(::mkostemp(path.data(), O_CLOEXEC));
  if (!cached_.valid()) {
    throw InputError(fmt::format("{} {}: cannot create a file: {}", key, folder_, system_error_text()));
  }
  direct_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_DIRECT | O_CLOEXEC));
  if (::unlink(path.c_str()) != 0) {
    throw InputError(fmt::format("{} {}: cannot remove {}: {}", key, folder_, path, system_error_text()));
  }

  const auto free = static_cast<int64_t>(std::filesystem::space(folder_).available);
  do {
    errno = bytes > free ? ENOSPC : ::posix_fallocate(cached_.get(), 0, std::max<int64_t>(bytes, 1));
  } while (errno == EINTR);
  if (errno != 0) {
    const std::string cause = system_error_text();
    throw InputError(fmt::format("{} {}: each rank needs {} there, and {} are free: {}", key, folder_,
                                 byte_size(bytes), byte_size(free), cause));
  }
}

template <typename Call>
void SwapFile::transfer(const char* action, int64_t offset, const Tensor& host, Call call) const {
  bool may_be_direct = direct_.valid();
  for (int64_t done = 0; done < host.bytes();) {
    char* data = static_cast<char*>(host.data) + done;
    const bool aligned =
        (reinterpret_cast<intptr_t>(data) | (offset + done) | (host.bytes() - done)) % kAlignment == 0;
    const bool direct = aligned && may_be_direct;
    const ssize_t moved = call((direct ? direct_ : cached_).get(), data, host.bytes() - done, offset + done);
    if (moved < 0 && errno == EINTR) continue;
    // A device may want a larger alignment, or be unable to reach memory that a GPU's driver has pinned.
    if (moved < 0 && direct && (errno == EINVAL || errno == EFAULT)) {
      may_be_direct = false;
      continue;
    }
    if (moved <= 0) {
      throw Error(fmt::format("cannot {} the swap file in {}: {}", action, folder_,
                              moved == 0 ? "it has been cut short" : system_error_text()));
    }
    done += moved;
  }
}

void SwapFile::read(int64_t offset, const Tensor& host) const { transfer("read", offset, host, ::pread); }
void SwapFile::write(int64_t offset, const Tensor& host) const { transfer("write", offset, host, ::pwrite); }

}  // namespace trainer
