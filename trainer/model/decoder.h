// Runs a language model over one growing sequence, with a key/value cache.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/device.h"
#include "trainer/model/block.h"
#include "trainer/model/spec.h"

namespace trainer {

class Decoder {
 public:
  // Fills `values` with the parameter's elements from `first` on.
  using Weights = std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;

  struct Options {
    DType precision = DType::kF32;
    int64_t capacity = 1;      // The most tokens in the sequence.
    bool every_logit = false;  // Whether `feed` gives the logits of each token, or only the last one's.
  };

  Decoder(Device& device, const ModelSpec& spec, const Weights& weights, const Options& options);

  int64_t size() const { return size_; }
  void clear() { size_ = 0; }
  // Appends tokens, and returns the logits ([1 or tokens, vocab_size]) of what follows them.
  std::vector<float> feed(std::span<const int32_t> tokens);

 private:
  struct Memory {
    Memory(Arena& arena, const Device& device, const Model& model, const Options& options);

    SegmentViews weights;
    std::vector<Tensor> caches;  // For each block.
    Tensor micro_batch;
    Tensor boundaries[2];  // [rows, C]: blocks read one and write the other, in turn.
    Tensor saved;
    Tensor scratch;
    Tensor logits;
    Tensor workspace;
  };

  Model model_for(int64_t rows) const;
  void load(const Weights& weights);
  // Returns where the logits will be.
  Tensor run(const Model& model, std::span<const int32_t> tokens);
  void append_logits(const Tensor& logits, std::vector<float>& values);

  ModelSpec spec_;
  Options options_;
  Model widest_;
  Model single_;
  Buffer buffer_;
  Memory memory_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Kernels> kernels_;
  int64_t size_ = 0;
};

}  // namespace trainer
