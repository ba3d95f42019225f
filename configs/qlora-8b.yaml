# QLoRA of an 8B model on one GPU of 12 GB or more. Its memory is planned, not measured:
#   trainer plan configs/qlora-8b.yaml --ranks 1 --gpu-memory 12GiB
# The model is gated, so even a plan needs HF_TOKEN, or model.from set to a folder that holds it.
trainer:
  device: cuda
  precision: bf16
  max_epochs: 2
  global_batch_size: 16
  gradient_clip_val: 1
  head_chunk_tokens: 1024
model:
  from: meta-llama/Meta-Llama-3-8B-Instruct
  recompute: full
lora:
  r: 16
  alpha: 32
  base_precision: nf4
data:
  train: chats.jsonl
  val_fraction: 0.02
  seq_length: 2048
optim:
  name: adamw
  lr: 2e-4
  weight_decay: 0
  sched: {name: CosineAnnealing, warmup_ratio: 0.05, min_lr_ratio: 0.1}
