// A run's settings, with their defaults. keys.cc gives each its name, type, range and help.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "trainer/data/source.h"

namespace trainer {

struct Devices {
  int count = 0;
  std::vector<int> indices;  // If given as a list.
};

struct NamedSources {
  std::string name;
  std::vector<Source> sources;
};

struct Interval {
  double low = 0;
  double high = 0;
};

// An empty optional is `null`, or `auto` where the key has that.
struct Config {
  struct Run {
    std::string dir;
    int64_t seed = 1234;
  } run;

  struct Trainer {
    std::string device = "auto";
    std::optional<Devices> devices;
    std::optional<int64_t> threads;
    std::optional<DType> precision;
    std::optional<int64_t> max_steps;
    std::optional<int64_t> max_epochs;
    int64_t global_batch_size = 0;
    std::optional<int64_t> micro_batch_size;
    std::optional<int64_t> head_chunk_tokens;
    double gradient_clip_val = 1;
    int64_t log_every_n_steps = 10;
    std::optional<int64_t> val_check_interval;
    std::optional<int64_t> limit_val_batches;
    bool deterministic = true;
    bool cuda_graphs = true;
  } trainer;

  struct Model {
    std::optional<std::string> arch;
    std::optional<std::string> from;
    std::optional<int64_t> num_layers;
    std::optional<int64_t> hidden_size;
    std::optional<int64_t> num_attention_heads;
    std::optional<int64_t> num_key_value_heads;
    std::optional<int64_t> ffn_hidden_size;
    std::optional<int64_t> vocab_size;
    std::optional<int64_t> max_position_embeddings;
    std::optional<bool> bias;
    std::optional<bool> tie_embeddings;
    double dropout = 0;
    double attention_dropout = 0;
  } model;

  struct Data {
    std::vector<Source> train;
    std::optional<std::vector<NamedSources>> val;
    double val_fraction = 0;
    std::optional<std::string> tokenizer;
    int64_t seq_length = 0;
    bool shuffle = true;
  } data;

  struct Optim {
    std::string name = "adam";
    double lr = 0;
    std::pair<double, double> betas = {0.9, 0.999};
    double eps = 1e-8;
    std::optional<double> weight_decay;

    struct Sched {
      std::optional<std::string> name;
      std::optional<int64_t> max_steps;
      std::optional<int64_t> warmup_steps;
      std::optional<double> warmup_ratio;
      std::optional<int64_t> constant_steps;
      std::optional<double> constant_ratio;
      std::optional<double> min_lr;
      std::optional<double> min_lr_ratio;
    } sched;
  } optim;

  struct Amp {
    std::optional<double> loss_scale;  // Empty is `dynamic`.
    double initial_scale = 65536;
    int64_t loss_scale_window = 1000;
    int64_t hysteresis = 2;
    double min_loss_scale = 1;
    int64_t max_consecutive_skips = 10;
  } amp;

  struct Parallel {
    bool async_grad_allreduce = true;
    double grad_allreduce_chunk_size_mb = 125;
  } parallel;

  struct Checkpoint {
    std::optional<int64_t> every_n_steps;
    double every_minutes = 30;
    int64_t keep_last = 3;
    bool at_end = true;
    std::vector<std::string> allow_changes;
  } checkpoint;

  struct Expect {
    std::optional<Interval> first_loss;
    std::optional<Interval> val_loss;
    std::optional<int64_t> max_skips;
  } expect;

  std::string file;
  std::map<std::string, std::string> origins;  // Of the keys that the user set.

  bool is_set(const std::string& key) const { return origins.contains(key); }
  // Throws an InputError that points at where `key` was set, or else at the file.
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;
};

}  // namespace trainer
