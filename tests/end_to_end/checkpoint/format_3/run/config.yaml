# The resolved settings of the run in this folder.
run:
  dir: run
  seed: 1234
  hub_commits: null
trainer:
  device: cpu
  devices: auto
  threads: 1
  precision: auto
  max_steps: 3
  max_epochs: null
  limit_train_batches: null
  max_time: null
  global_batch_size: 3
  micro_batch_size: auto
  head_chunk_tokens: auto
  gradient_clip_val: 1
  log_every_n_steps: 10
  val_check_interval: null
  limit_val_batches: null
  deterministic: true
  cuda_graphs: true
  bias_grad_epilogue: false
model:
  arch: gpt2
  from: base
  add_tokens: []
  num_layers: 1
  hidden_size: 4
  num_attention_heads: 2
  num_key_value_heads: 2
  head_dim: null
  ffn_hidden_size: 6
  vocab_size: 11
  max_position_embeddings: 8
  bias: true
  attention_bias: null
  tie_embeddings: true
  norm_epsilon: null
  activation: null
  logit_softcap: null
  zero_init_outputs: false
  rope_theta: null
  rope_scaling:
    type: null
    factor: null
    low_freq_factor: null
    high_freq_factor: null
    original_max_position_embeddings: null
  dropout: 0.2
  attention_dropout: 0
  recompute: none
  sample_prompt: null
  sample_tokens: 200
lora:
  r: 2
  alpha: 3
  dropout: 0.2
  target_modules: [all-linear]
  use_rslora: false
  modules_to_save: [ln_f]
  from: null
  base_precision: nf4
data:
  train:
    path: tokens.bin
    format: uint16
  val: null
  val_fraction: 0
  tokenizer: null
  seq_length: 8
  join_files: false
  shuffle: true
  drop_last: null
  epoch_batch_size: null
  text_key: text
  chat_format: null
  chat_template: null
  skip_bad_records: false
  pack: false
  pad: false
  isolate_documents: false
  delimiter_id: null
  cache_dir: null
speech:
  tokens: null
  lexicon: null
  word_separator: null
  sample_rate: null
  frame_ms: null
  hop_ms: null
  mel_bins: null
  low_hz: null
  high_hz: null
  conv_kernel: null
  conv_stride: null
  ctc_norm: null
  ctc_norm_sqrt: null
  spec_augment:
    start_step: null
    freq_masks: null
    freq_width: null
    time_masks: null
    time_width: null
    time_share: null
  train_eval_percent: null
  max_seconds: null
  check_audio: null
  workers: null
  cache_mb: null
optim:
  name: adamw
  lr: 0.05
  groups: []
  state_precision: fp32
  amsgrad: false
  betas: [0.9, 0.999]
  eps: 1e-08
  weight_decay: 0.01
amp:
  fp32_grad_accum: true
  fp32_grad_reduce: true
  loss_scale: dynamic
  initial_scale: 65536
  loss_scale_window: 1000
  hysteresis: 2
  consecutive_hysteresis: false
  min_loss_scale: 1
  max_loss_scale: null
  on_overflow: skip
  max_consecutive_skips: 10
spikes:
  skip: false
  max_rollbacks: 0
  loss_sigmas: 6
  norm_sigmas: 6
  window: 128
  patience: 10
  skip_positions: []
parallel:
  tensor: 1
  sequence: false
  pipeline: 1
  virtual_stages: 1
  stage_layers: auto
  zero_stage: 0
  persistence_threshold: 100000
  sub_group_size: auto
  offload: none
  offload_dir: null
  async_grad_allreduce: true
  grad_allreduce_chunk_size_mb: 125
  mode: allreduce
  local_sync_every: null
checkpoint:
  every_n_steps: null
  every_minutes: 30
  on_best: false
  at_end: true
  keep_last: 3
  keep_every_n_steps: null
  keep_best: 1
  best_set: null
  buffer_mb: 2048
  from: null
  reset_optimizer: false
  reset_lr_scheduler: false
  reset_meters: false
  reset_dataloader: false
  optimizer_overrides: null
  allow_changes: []
profile:
  start_step: null
  end_step: null
  peak_tflops: auto
expect:
  first_loss: null
  val_loss: null
  max_skips: null
