# GPT-2 124M on 10 billion tokens, 524,288 a step, from llm.c's FineWeb shards.
trainer:
  max_steps: 19073
  global_batch_size: 512
  val_check_interval: 250
  limit_val_batches: 20
model:
  num_layers: 12
  hidden_size: 768
  num_attention_heads: 12
  vocab_size: 50257
data:
  train: fineweb10B/fineweb_train_*.bin
  val: fineweb10B/fineweb_val_*.bin
  seq_length: 1024
optim:
  name: adamw
  lr: 6e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  sched: {name: CosineAnnealing, warmup_ratio: 0.0367, min_lr_ratio: 0.1}
