"""A run whose loss spikes at chosen batches."""

import numpy as np

BATCH = 6
ROLLBACK = [
    "spikes={max_rollbacks: 1, window: 12, patience: 3, norm_sigmas: off}",
    "checkpoint={every_n_steps: 5, keep_last: 1}",
]


def train_with_spikes(workspace, noisy_batches, *overrides, **options):
    """Trains on three token ids. The batches in `noisy_batches`, counted from 0, hold other ids."""
    random = np.random.default_rng(0)
    tokens = random.integers(0, 3, 80 * BATCH * 16 + 1)
    for batch in noisy_batches:
        tokens[batch * BATCH * 16 + 1 : (batch + 1) * BATCH * 16] = random.integers(3, 64, BATCH * 16 - 1)
    source = workspace.write_tokens("tokens.bin", tokens)
    settings = [f"data={{train: {source}, shuffle: false}}", "model={vocab_size: 64, dropout: 0.1}"]
    return workspace.train(*settings, "trainer.max_steps=44", *overrides, **options)
