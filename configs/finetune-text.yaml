# Goes on training the published GPT-2 on a text of yours; see docs/finetuning.md.
trainer:
  max_epochs: 1
  global_batch_size: 8
model:
  from: openai-community/gpt2
data:
  train: input.txt
  val_fraction: 0.1
  seq_length: 256
optim:
  name: adamw
  lr: 1e-4
  weight_decay: 0.0
  sched: {name: CosineAnnealing, warmup_ratio: 0.05, min_lr_ratio: 0.1}
