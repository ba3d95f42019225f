// Has a stored model continue a text.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/device.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"
#include "trainer/model/sampling.h"
#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

struct SampleRequest {
  Ids prompt;
  bool continues = true;  // Whether the text goes on from the prompt's, as a chat's answer does not.
  Ids stop_tokens;
  std::string stop_text;  // Unless it is empty, this also ends the text, however many tokens spell it.
  int64_t max_tokens = 200;
  Sampling sampling;
  std::optional<DType> precision;     // By default the device's.
  std::filesystem::path logits_file;  // If named, gets the logits after each token that the model is fed.
};

// Hands `show` the text piece by piece, without the prompt or what stopped it. A text that outgrows the
// model's positions goes on from its latest half.
void sample_text(Device& device, const StoredModel& model, const Tokenizer& tokenizer,
                 const SampleRequest& request, const std::function<void(std::string_view)>& show);

// Prints how the run's newest checkpoint continues model.sample_prompt. A failure is only a warning.
void print_sample(const Config& config, Device& device);

}  // namespace trainer
