// The `data` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/config/section.h"
#include "trainer/data/source.h"

namespace trainer {

struct NamedSources {
  std::string name;
  std::vector<Source> sources;
};

struct DataSection {
  std::vector<Source> train;
  std::optional<std::vector<NamedSources>> val;
  double val_fraction = 0;
  std::optional<std::string> tokenizer;
  int64_t seq_length = 0;
  bool join_files = false;
  bool shuffle = true;
  std::optional<bool> drop_last;
  std::optional<int64_t> epoch_batch_size;
  std::string text_key = "text";
  std::optional<std::string> chat_format;
  std::optional<std::string> chat_template;
  bool skip_bad_records = false;
  bool pack = false;
  bool pad = false;
  bool isolate_documents = false;
  std::optional<int64_t> delimiter_id;
  std::optional<std::string> cache_dir;
};

void declare(KeyTable& t, DataSection& c);
void settle(DataSection& c, const Config& config);

}  // namespace trainer
