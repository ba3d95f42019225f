// Turns audio files into text with a stored speech model, by greedy decoding.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/device.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/speech/speech_dataset.h"

namespace trainer {

class Transcriber {
 public:
  // Checks every file, so that no transcript is given unless all can be. The model must outlive this.
  Transcriber(const StoredModel& model, const std::string& source, const std::vector<std::string>& files);

  // Calls `show` for each file in turn.
  void run(Device& device, DType precision, const std::function<void(const std::string&)>& show) const;

 private:
  const StoredModel& model_;
  std::unique_ptr<SpeechDataset> files_;
};

}  // namespace trainer
