# The resolved settings of the run in this folder.
run:
  dir: run
  seed: 1234
trainer:
  device: cpu
  devices: auto
  threads: 1
  precision: auto
  max_steps: 3
  max_epochs: null
  global_batch_size: 3
  micro_batch_size: auto
  head_chunk_tokens: auto
  gradient_clip_val: 1
  log_every_n_steps: 10
  val_check_interval: null
  limit_val_batches: null
  deterministic: true
model:
  arch: gpt2
  from: null
  num_layers: 1
  hidden_size: 4
  num_attention_heads: 2
  num_key_value_heads: 2
  ffn_hidden_size: 6
  vocab_size: 11
  max_position_embeddings: 8
  bias: true
  tie_embeddings: true
  dropout: 0.2
  attention_dropout: 0.2
  recompute: none
data:
  train:
    path: tokens.bin
    format: uint16
  val: null
  val_fraction: 0
  tokenizer: null
  seq_length: 8
  shuffle: true
optim:
  name: adamw
  lr: 0.05
  betas: [0.9, 0.999]
  eps: 1e-08
  weight_decay: 0.01
  sched:
    name: null
    max_steps: null
    warmup_steps: null
    warmup_ratio: null
    constant_steps: null
    constant_ratio: null
    min_lr: null
    min_lr_ratio: null
amp:
  fp32_grad_accum: true
  loss_scale: dynamic
  initial_scale: 65536
  loss_scale_window: 1000
  hysteresis: 2
  min_loss_scale: 1
  on_overflow: skip
  max_consecutive_skips: 10
parallel:
  tensor: 1
  pipeline: 1
  zero_stage: 0
  offload: none
  async_grad_allreduce: true
  grad_allreduce_chunk_size_mb: 125
  mode: allreduce
checkpoint:
  every_n_steps: null
  every_minutes: 30
  keep_last: 3
  at_end: true
  from: null
  allow_changes: []
expect:
  first_loss: null
  val_loss: null
  max_skips: null
