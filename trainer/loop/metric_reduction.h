// Gathers what a task measures beside the loss, from whichever ranks have its model's results.
#pragma once

#include <span>
#include <string>

#include "comm/job/job.h"
#include "trainer/data/dataset.h"
#include "trainer/engine/engine.h"

namespace trainer {

// Adds this rank's part of the batch that the engine has just run.
void count_batch(const Engine& engine, const Batch& batch, const Dataset& dataset, Tally& tally);

// Every rank calls it, and gets the same result. It sends nothing for a task without figures.
void sum_over_ranks(Job& job, Tally& tally);

// Lists the first few.
std::string name_samples(const Dataset& dataset, std::span<const int64_t> samples);

}  // namespace trainer
