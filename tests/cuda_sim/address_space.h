// Where simulated device memory is mapped. Each mapping lies between pages that fault, no address is used
// twice, and all of it faults except while queued work runs, so the host cannot touch it.
//
// The bytes live in one sparse file, so that several mappings can show the same ones. The caller holds a
// lock.
#pragma once

#include <cstdint>
#include <set>

#include "core/file.h"

namespace trainer::cuda_sim {

// Bytes of this value make a NaN of every floating-point type, and -1 of every integer.
inline constexpr int kPoison = 0xff;

class AddressSpace {
 public:
  static constexpr int64_t kFileBytes = int64_t{1} << 40;
  // The unit in which the file is known to hold only poison.
  static constexpr int64_t kChunkBytes = int64_t{64} * 1024;

  struct Extent {
    int64_t begin = 0;
    int64_t end = 0;
  };

  AddressSpace();

  bool contains(uintptr_t address) const;
  // Maps this part of the file, and returns its address.
  uintptr_t map(Extent part);
  void unmap(uintptr_t begin, uintptr_t end);
  void set_accessible(bool accessible);

  // Fills the part with poison, writing only the chunks that have been touched since they were last poisoned.
  void poison(Extent part);
  // Notes that the part may change. Returns the widest extent around it that needs no further notice.
  Extent touch(Extent part);
  // Gives the part's pages back to the system.
  void discard(Extent part);

 private:
  void map_file(uintptr_t address, int64_t bytes, int64_t offset) const;
  void map_nothing(uintptr_t address, int64_t bytes) const;

  FileDescriptor file_;
  uintptr_t base_ = 0;
  uintptr_t next_ = 0;
  bool accessible_ = false;
  bool has_many_pages_ = false;   // Whether a large part was touched since the last change of protection.
  std::set<uintptr_t> mappings_;  // The start address of each mapping.
  std::set<int64_t> poisoned_chunks_;
};

}  // namespace trainer::cuda_sim
