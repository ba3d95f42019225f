"""Times whole training steps of the trainer and of the same GPT-2 in PyTorch; run it as tools/bench."""
