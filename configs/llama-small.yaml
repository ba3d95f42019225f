# A byte-level Llama from scratch, on any text; docs/models.md has the options that cut the tokens needed.
trainer:
  max_steps: 2000
  global_batch_size: 12
  log_every_n_steps: 50
  val_check_interval: 250
model:
  arch: llama
  num_layers: 4
  hidden_size: 128
  num_attention_heads: 4
  num_key_value_heads: 2
  zero_init_outputs: true
  sample_prompt: "The "
data:
  train: input.txt
  val_fraction: 0.1
  seq_length: 64
optim:
  name: adamw
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  sched: {name: CosineAnnealing, warmup_steps: 100, min_lr_ratio: 0.1}
