# Recognises the spoken digits of the Free Spoken Digit Dataset. docs/speech.md says how to list them.
#   trainer configs/digits.yaml data.train=digits/train.lst data.val=digits/test.lst
trainer:
  max_steps: 4000
  global_batch_size: 16
  log_every_n_steps: 100
  val_check_interval: 500
model:
  arch: speech
  num_layers: 3
  hidden_size: 128
  num_attention_heads: 4
  dropout: 0.1
speech:
  sample_rate: 8000
  mel_bins: 40
  conv_kernel: 7
  conv_stride: 2
  ctc_norm: target
  spec_augment: {start_step: 300, freq_width: 6, time_width: 8, time_share: 0.12}
optim:
  name: adamw
  lr: 2e-3
  betas: [0.9, 0.98]
  weight_decay: 0.05
  sched: {name: CosineAnnealing, warmup_steps: 200, min_lr: 1e-5}
