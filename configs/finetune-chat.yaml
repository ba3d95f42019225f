# Fine-tunes SmolLM2 on conversations, one {"messages": [...]} a line; see docs/finetuning.md.
trainer:
  max_epochs: 2
  global_batch_size: 8
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: chats.jsonl
  val_fraction: 0.05
  seq_length: 512
optim:
  name: adamw
  lr: 1e-4
  weight_decay: 0.0
  sched: {name: CosineAnnealing, warmup_ratio: 0.05, min_lr_ratio: 0.1}
