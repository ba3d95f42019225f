# For CI on one GPU: fails without one, and unless the model learns. Run it from the root.
trainer:
  device: cuda
  devices: 1
  max_steps: 300
  global_batch_size: 32
  log_every_n_steps: 50
model:
  num_layers: 2
  hidden_size: 128
  num_attention_heads: 2
data:
  train: ["*.md", "docs/*.md", "core/*"]
  val_fraction: 0.1
  seq_length: 64
optim:
  name: adamw
  lr: 2e-3
  sched: {name: CosineAnnealing, warmup_ratio: 0.1, min_lr_ratio: 0.1}
checkpoint:
  allow_changes: [data.train]  # The text changes with every edit of the checkout.
expect:
  first_loss: [5.3, 5.8]  # Near ln 256.
  val_loss: [0, 3.5]
  max_skips: 8  # Leaves room for fp16 to find its loss scale.
