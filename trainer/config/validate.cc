#include "trainer/config/validate.h"

#include <fmt/format.h>

#include "trainer/config/suggest.h"

namespace trainer {
namespace {

void refuse_both(const Config& config, const std::string& key, const std::string& other) {
  if (config.is_set(key) && config.is_set(other)) {
    config.refuse(
        key, fmt::format("contradicts {} at {}; set one of them to null", other, config.origins.at(other)));
  }
}

void validate_trainer(const Config& config) {
  const Config::Trainer& trainer = config.trainer;
  if (!trainer.max_steps && !trainer.max_epochs) {
    config.refuse("trainer.max_steps", "or trainer.max_epochs is required");
  }
  if (trainer.micro_batch_size > trainer.global_batch_size) {
    config.refuse("trainer.micro_batch_size",
                  fmt::format("is {}, more than trainer.global_batch_size, {}",
                              trainer.micro_batch_size.value_or(0), trainer.global_batch_size));
  }
  if (trainer.device == "cpu" && trainer.devices && !trainer.devices->indices.empty()) {
    config.refuse("trainer.devices", "lists GPUs, but trainer.device is cpu; give a count of processes");
  }
}

void validate_schedule(const Config& config, const std::vector<Key>& keys) {
  const Config::Optim::Sched& sched = config.optim.sched;
  for (const Key& key : keys) {
    if (!sched.name && covers("optim.sched", key.name) && config.is_set(key.name)) {
      config.refuse(key.name, "needs optim.sched.name, such as CosineAnnealing");
    }
  }
  refuse_both(config, "optim.sched.warmup_ratio", "optim.sched.warmup_steps");
  refuse_both(config, "optim.sched.constant_ratio", "optim.sched.constant_steps");
  refuse_both(config, "optim.sched.min_lr_ratio", "optim.sched.min_lr");
  if (sched.min_lr > config.optim.lr) {
    config.refuse("optim.sched.min_lr",
                  fmt::format("is {}, above optim.lr, {}; lower it, or use min_lr_ratio",
                              sched.min_lr.value_or(0), config.optim.lr));
  }
}

}  // namespace

void validate(const Config& config, const std::vector<Key>& keys) {
  validate_trainer(config);
  validate_schedule(config, keys);
  if (config.data.val && config.data.val_fraction > 0) refuse_both(config, "data.val", "data.val_fraction");
  if (config.expect.val_loss && !config.data.val && config.data.val_fraction == 0) {
    config.refuse("expect.val_loss", "needs a validation set; set data.val or data.val_fraction");
  }
  if (!config.amp.loss_scale && config.amp.initial_scale < config.amp.min_loss_scale) {
    config.refuse("amp.initial_scale", fmt::format("is {}, below amp.min_loss_scale, {}",
                                                   config.amp.initial_scale, config.amp.min_loss_scale));
  }
  for (const std::string& name : config.checkpoint.allow_changes) {
    if (!is_key_or_section(name, keys)) {
      config.refuse("checkpoint.allow_changes",
                    fmt::format("names the unknown key \"{}\"; {}", name, suggest_key(name, {}, keys)));
    }
  }
}

}  // namespace trainer
