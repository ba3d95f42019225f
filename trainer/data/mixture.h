// Decides which source's sample stands at each position of a run, and where each source goes on after a
// resume.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/dataset.h"
#include "trainer/data/sample_order.h"

namespace trainer {

// Assigns positions to weighted sources evenly. It is a pure function, so every position costs the same.
class Interleaving {
 public:
  struct Draw {
    size_t source = 0;
    int64_t number = 0;  // The source was drawn this many times before.
  };

  explicit Interleaving(const std::vector<double>& weights);

  Draw at(int64_t position) const;
  // Returns how many of the positions before `position` go to the source.
  int64_t count_before(int64_t position, size_t source) const;

 private:
  // The sources form a binary tree. This returns how many of a node's first `count` positions go to its first
  // half. A node is identified by its middle.
  int64_t first_half(size_t middle, int64_t count) const;
  double divide(const std::vector<double>& weights, size_t first, size_t end);

  std::vector<uint64_t> shares_;  // Each node's entry is the share of its first half, in fixed point.
};

// Sources without weights are pooled: an epoch is one order of all their samples. With weights, or once the
// sources have changed, they are interleaved, and each has an order and a cursor of its own.
class Mixture {
 public:
  struct Component {
    std::string path;
    std::vector<uint64_t> digests;  // There is one digest for each of the source's files.
    int64_t size = 0;
    std::optional<double> weight;
  };

  Mixture(std::vector<Component> sources, std::optional<uint64_t> shuffle_seed);

  // Returns the number of samples in all sources whose weight is not 0.
  int64_t epoch_size() const { return epoch_size_; }
  // Returns the fraction of all positions that a source takes.
  double share(size_t source) const;
  // Interleaving counts only the positions that are trained on, since a fixed part of its pattern need not
  // hold the sources' shares.
  void follow(const Epochs& epochs) { epochs_ = epochs; }
  // Samples are numbered through the sources in turn.
  int64_t sample_at(int64_t position) const;

  Cursors cursors_at(int64_t position) const;
  void resume_at(int64_t position, const Cursors& cursors);
  // Returns the position since which a checkpoint's mixture has had its present sources and weights.
  static int64_t since(const Cursors& cursors);

 private:
  // Iterates over a source's samples in the order of a pool. The pool is the source alone, unless it was
  // pooled with others earlier in the run: then it keeps that order, and steps over their samples.
  struct Walk {
    bool is_own(int64_t place) const;
    // Moves `cursor` to where it stands after `number` draws.
    void seek(int64_t number);

    SampleOrder pool;
    int64_t first = 0;  // The source's samples start at this index of the pool.
    int64_t size = 0;
    int64_t cursor = 0;
    int64_t drawn = 0;  // The cursor stands where it does after this many draws.
  };

  SampleOrder order_of(int64_t size) const { return {size, seed_.has_value(), seed_.value_or(0)}; }
  int64_t dealt_before(int64_t position) const { return epochs_.taken_before(position) + lead_; }
  int64_t draws_before(int64_t position, size_t source) const {
    return interleaving_.count_before(dealt_before(position), source);
  }
  Walk pooled_walk(size_t source, int64_t position) const;
  std::optional<std::string> saved_name(size_t source, const Cursors& cursors) const;
  Walk saved_walk(size_t source, const Cursors& cursors, const std::string& name) const;

  std::vector<Component> sources_;
  std::optional<uint64_t> seed_;
  std::vector<int64_t> firsts_{0};  // This holds each source's first sample, and then the total.
  std::vector<std::string> names_;  // A checkpoint knows the sources by these names.
  std::vector<double> weights_;
  Interleaving interleaving_;
  Epochs epochs_;
  // This offset keeps the interleaving continuous when a resume changes which positions are taken.
  int64_t lead_ = 0;
  int64_t epoch_size_ = 0;
  int64_t recipe_ = 0;  // This is a digest of the files and the weights.
  bool pooled_ = true;
  int64_t since_ = 0;
  Cursors absent_;  // The cursors of removed sources are kept, in case they come back.
  mutable std::mutex mutex_;
  mutable std::vector<Walk> walks_;
};

}  // namespace trainer
