// Runs a language model over one growing sequence, with a key/value cache.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "trainer/engine/engine.h"
#include "trainer/model/spec.h"

namespace trainer {

class Decoder {
 public:
  struct Options {
    DType precision = DType::kF32;
    int64_t capacity = 1;      // The most tokens in the sequence.
    bool every_logit = false;  // Whether `feed` gives the logits of each token, or only the last one's.
  };

  Decoder(Device& device, const ModelSpec& spec, const TensorSource& weights, const Options& options);

  int64_t size() const { return size_; }
  void clear() { size_ = 0; }
  // Appends tokens, and returns the logits ([1 or tokens, vocab_size]) of what follows them.
  std::vector<float> feed(std::span<const int32_t> tokens);

 private:
  void append_logits(const MicroResult& result, std::vector<float>& values) const;

  ModelSpec spec_;
  Options options_;
  Model model_;
  BatchGeometry geometry_;
  Buffer batch_;
  Communicators alone_;
  Engine engine_;
  int64_t size_ = 0;
};

}  // namespace trainer
