// Which source's sample stands at each position of a run, and where each source goes on after a resume.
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
    int64_t number = 0;  // How many that source had before.
  };

  explicit Interleaving(const std::vector<double>& weights);

  Draw at(int64_t position) const;
  // How many of the positions before this one go to the source.
  int64_t count_before(int64_t position, size_t source) const;

 private:
  // The sources are halved again and again. This is how many of a range's first `count` go to its first half.
  int64_t first_half(size_t middle, int64_t count) const;
  double divide(const std::vector<double>& weights, size_t first, size_t end);

  std::vector<uint64_t> shares_;  // Of the first half, in fixed point, for the range with this middle.
};

// Sources without weights are pooled: an epoch is one order of all their samples. With weights, or once the
// sources have changed, they are interleaved, and each has an order and a cursor of its own.
class Mixture {
 public:
  struct Component {
    std::string path;
    std::vector<uint64_t> digests;  // Of its files.
    int64_t size = 0;
    std::optional<double> weight;
  };

  Mixture(std::vector<Component> sources, std::optional<uint64_t> shuffle_seed);

  // The samples of all sources that are drawn from.
  int64_t epoch_size() const { return epoch_size_; }
  // The part of all positions that a source takes.
  double share(size_t source) const;
  // Interleaved sources are dealt to the taken positions only, since a fixed part of the pattern need not
  // hold their shares.
  void follow(const Epochs& epochs) { epochs_ = epochs; }
  // Samples are numbered through the sources in turn.
  int64_t sample_at(int64_t position) const;

  Cursors cursors_at(int64_t position) const;
  void resume_at(int64_t position, const Cursors& cursors);
  // The position from which a checkpoint's sources have been dealt as they now are.
  static int64_t since(const Cursors& cursors);

 private:
  // A source's samples, as they come up in the order of a pool. That is the source alone, unless it was
  // pooled with others earlier in the run: then it keeps that order, and steps over their samples.
  struct Walk {
    bool is_own(int64_t place) const;
    // Moves `cursor` to where it stands after `number` draws.
    void seek(int64_t number);

    SampleOrder pool;
    int64_t first = 0;  // Of the source in the pool.
    int64_t size = 0;
    int64_t cursor = 0;
    int64_t drawn = 0;  // The count of draws that the cursor stands for.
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
  std::vector<int64_t> firsts_{0};  // Each source's first sample, and then the total.
  std::vector<std::string> names_;  // In a checkpoint.
  std::vector<double> weights_;
  Interleaving interleaving_;
  Epochs epochs_;
  int64_t lead_ = 0;  // How many more were dealt, when epochs took other positions.
  int64_t epoch_size_ = 0;
  int64_t recipe_ = 0;  // A digest of the files and the weights.
  bool pooled_ = true;
  int64_t since_ = 0;
  Cursors absent_;  // Of sources that have left, in case they come back.
  mutable std::mutex mutex_;
  mutable std::vector<Walk> walks_;
};

}  // namespace trainer
