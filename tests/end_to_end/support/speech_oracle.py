"""The features in NumPy, and the speech model in PyTorch, an utterance at a time and so without padding."""

import numpy as np
import torch
from torch.nn import functional


def log_mel(samples, rate, bins, frame_ms=25, hop_ms=10, low=0, high=None):
    """Returns the normalized log-mel features of 16-bit samples, as [frames, bins]."""
    size, hop = round(rate * frame_ms / 1000), round(rate * hop_ms / 1000)
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), size)[::hop]
    emphasized = np.hstack([0.03 * frames[:, :1], frames[:, 1:] - 0.97 * frames[:, :-1]])
    padded = 1 << (size - 1).bit_length()
    magnitudes = np.abs(np.fft.rfft(emphasized * np.hamming(size), padded))
    mels = np.linspace(*(2595 * np.log10(1 + np.array([low, high or rate / 2]) / 700)), bins + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    hertz = np.fft.rfftfreq(padded, 1 / rate)
    filters = np.array([np.interp(hertz, corners[j : j + 3], [0, 1, 0]) for j in range(bins)])
    values = np.log(np.maximum(magnitudes @ filters.T, 1))
    return (values - values.mean()) / (values.std() or 1)


class Recognizer:
    def __init__(self, state, tokens, heads, stride):
        self.weights = {
            name: torch.tensor(value, dtype=torch.float64, requires_grad=True)
            for name, value in state.items()
        }
        self.tokens, self.heads, self.stride = tokens, heads, stride

    def pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, name, x):
        return functional.linear(x, *self.pair(name))

    def norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], *self.pair(name))

    def attend(self, layer, x):
        query, key, value = (
            self.linear(f"{layer}.{part}", x).unflatten(1, (self.heads, -1)).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        half = query.shape[-1] // 2
        angles = torch.outer(torch.arange(len(x)).double(), 10000 ** -(torch.arange(half).double() / half))

        def turn(heads):
            turned = torch.complex(heads[..., :half], heads[..., half:]) * torch.exp(1j * angles)
            return torch.cat([turned.real, turned.imag], -1)

        attended = functional.scaled_dot_product_attention(turn(query), turn(key), value)
        return self.linear(f"{layer}.attention_output", attended.transpose(0, 1).flatten(1))

    def logits(self, features):
        weight, bias = self.pair("front_end")
        taps = weight.unflatten(1, (-1, features.shape[1])).transpose(1, 2)
        x = functional.conv1d(torch.tensor(features.T), taps, bias, self.stride, taps.shape[2] // 2).T
        x = functional.gelu(x, approximate="tanh")
        for layer in sorted(
            {name[: name.index(".", 7)] for name in self.weights if name.startswith("layers.")}
        ):
            x = x + self.attend(layer, self.norm(f"{layer}.attention_norm", x))
            expanded = self.linear(f"{layer}.up", self.norm(f"{layer}.ffn_norm", x))
            x = x + self.linear(f"{layer}.down", functional.gelu(expanded, approximate="tanh"))
        return self.linear("head", self.norm("final_norm", x))

    def loss(self, features, transcript, norm="none", root=False):
        scores = self.logits(features).log_softmax(1)
        target = [self.tokens.index(letter) for word in transcript.split() for letter in word + "|"]
        loss = functional.ctc_loss(
            scores, torch.tensor(target).long(), [len(scores)], [len(target)], len(self.tokens), "sum"
        )
        divisor = {"none": 1, "input": len(scores), "target": max(len(target), 1)}[norm]
        return loss / divisor ** (0.5 if root else 1)

    def letters(self, features):
        path = self.logits(features).argmax(1).unique_consecutive()
        return "".join(self.tokens[index] for index in path if index < len(self.tokens))


def edit_distance(a, b):
    table = np.add.outer(np.arange(len(a) + 1), np.arange(len(b) + 1))
    for i, j in np.ndindex(len(a), len(b)):
        table[i + 1, j + 1] = min(table[i, j] + (a[i] != b[j]), table[i, j + 1] + 1, table[i + 1, j] + 1)
    return table[-1, -1]


def error_rates(heard, transcripts):
    """Returns the word and token error rates of `heard`, whose strings have a | between words."""
    pairs = list(zip(heard, transcripts, strict=True))
    words = [(letters.replace("|", " ").split(), said.split()) for letters, said in pairs]
    tokens = [(letters.strip("|"), said.replace(" ", "|")) for letters, said in pairs]
    return {
        name: 100 * sum(edit_distance(*pair) for pair in units) / sum(len(said) for _, said in units)
        for name, units in [("wer", words), ("ter", tokens)]
    }
