// Stores parts of logical tensors in safetensors files, and reads any range of a tensor back from its parts.
#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "trainer/engine/state_dict.h"

namespace trainer {

// A checkpoint stores every tensor in fp32.
inline constexpr int64_t kElementBytes = sizeof(float);

// Weights go by their logical name, and optimizer state by that name after its own:
// "exp_avg/final_norm.weight".
std::string stored_name(const std::string& kind, const std::string& name);

// Returns the header that precedes the fp32 elements of `parts` in a safetensors file.
std::string part_file_header(const std::vector<StatePart>& parts);

class StoredParts {
 public:
  void add(const std::filesystem::path& file);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Fills `values` with the tensor's elements from `first` on. One that is missing, incomplete or of another
  // shape is an InputError.
  void read(const std::string& name, const std::vector<int64_t>& shape, int64_t first,
            std::span<float> values) const;

 private:
  struct Part {
    Region region;
    const char* data = nullptr;
  };
  struct Whole {
    std::vector<int64_t> shape;
    std::vector<Part> parts;
  };

  std::filesystem::path folder_;
  std::list<MappedFile> files_;
  std::map<std::string, Whole> tensors_;
};

}  // namespace trainer
