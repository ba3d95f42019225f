# A byte-level model of this repository's own text: about a minute on two cores. Run it from the root.
trainer:
  max_steps: 1000
  global_batch_size: 12
  log_every_n_steps: 50
  val_check_interval: 250
  limit_val_batches: 40
model:
  num_layers: 4
  hidden_size: 128
  num_attention_heads: 4
  sample_prompt: "// The "
data:
  train: ["*.md", "docs/*.md", "core/*.h", "core/*.cc", "trainer/*/*.cc", "trainer/*/*.h"]
  join_files: true
  val_fraction: 0.1
  seq_length: 64
optim:
  name: adamw
  lr: 2e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  sched: {name: CosineAnnealing, warmup_ratio: 0.05, min_lr_ratio: 0.1}
checkpoint:
  allow_changes: [data.train, data.join_files]  # The text changes with every edit of the checkout.
