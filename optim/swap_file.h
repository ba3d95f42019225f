// A file of zeros for state that need not be in memory. It has no name, so it is gone when the process is,
// however that ends.
#pragma once

#include <cstdint>
#include <string>

#include "core/file.h"
#include "core/tensor.h"

namespace trainer {

class SwapFile {
 public:
  // Transfers that are aligned to this, in memory and in the file, bypass the page cache.
  static constexpr int64_t kAlignment = 4096;

  // Takes all its space at once; too little of it is an InputError that names `key`, the folder's setting.
  SwapFile(const char* key, std::string folder, int64_t bytes);

  // Any thread may call these.
  void read(int64_t offset, const Tensor& host) const;
  void write(int64_t offset, const Tensor& host) const;

 private:
  template <typename Call>
  void transfer(const char* action, int64_t offset, const Tensor& host, Call call) const;

  std::string folder_;
  FileDescriptor cached_;
  FileDescriptor direct_;  // Invalid where the file system has no direct access.
};

}  // namespace trainer
