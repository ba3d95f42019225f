#include "trainer/config/sections/model.h"

#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, ModelSection& c) {
  t.key("model.arch", c.arch, maybe(one_of({"gpt2", "llama", "qwen2", "qwen3", "speech"})),
        "By default gpt2, or that of model.from.");
  t.key("model.from", c.from, maybe(text("a path")),
        "A Hugging Face folder or cached hub name, a run or a checkpoint: gives the shape and the initial "
        "weights.");
  t.key("model.num_layers", c.num_layers, maybe(integer(1, 4096)), "Required without model.from.");
  t.key("model.hidden_size", c.hidden_size, maybe(integer(1, 65536)), "Required without model.from.");
  t.key("model.num_attention_heads", c.num_attention_heads, size(), "Required without model.from.");
  t.key("model.num_key_value_heads", c.num_key_value_heads, size(),
        "By default one per attention head, as gpt2 always has.");
  t.key("model.head_dim", c.head_dim, size(),
        "By default hidden_size / num_attention_heads, as in gpt2 always.");
  t.key("model.ffn_hidden_size", c.ffn_hidden_size, size(),
        "By default 4 times hidden_size; with swiglu 8/3 times, rounded up to a multiple of 64.");
  t.key("model.vocab_size", c.vocab_size, size(),
        "By default the tokenizer's; token files without one need it.");
  t.key("model.max_position_embeddings", c.max_position_embeddings, size(), "By default data.seq_length.");
  t.key("model.bias", c.bias, maybe(boolean()),
        "Biases in linear layers and layer norms; by default only in gpt2.");
  t.key("model.attention_bias", c.attention_bias, maybe(boolean()),
        "Biases in attention; by default model.bias. qwen2's queries, keys and values always have them.");
  t.key("model.tie_embeddings", c.tie_embeddings, maybe(boolean()),
        "The head shares the token embedding; by default only in gpt2.");
  t.key("model.norm_epsilon", c.norm_epsilon, maybe(positive()),
        "By default 1e-5 in gpt2, and otherwise 1e-6.");
  t.key("model.activation", c.activation, maybe(one_of({"gelu", "relu2", "swiglu"})),
        "By default gelu in gpt2, and otherwise swiglu. relu2 is ReLU squared.");
  t.key("model.logit_softcap", c.logit_softcap, maybe(non_negative()),
        "Logits become cap * tanh(logit / cap); by default 0, which is off. Cannot be exported.");
  t.key("model.zero_init_outputs", c.zero_init_outputs, boolean(),
        "Start each layer's two projections into the residual stream as zeros.");
  t.key("model.rope_theta", c.rope_theta, maybe(positive()),
        "The base of rotary positions; by default 10000.");
  RopeScalingSection& rope = c.rope_scaling;
  t.key("model.rope_scaling.type", rope.type, maybe(one_of({"default", "linear", "llama3"})),
        "Stretches rotary positions; default does not.");
  t.key("model.rope_scaling.factor", rope.factor, maybe(positive()), "By how much; required with a type.");
  t.key("model.rope_scaling.low_freq_factor", rope.low_freq_factor, maybe(positive()),
        "llama3 only; by default 1.");
  t.key("model.rope_scaling.high_freq_factor", rope.high_freq_factor, maybe(positive()),
        "llama3 only; by default 4.");
  t.key("model.rope_scaling.original_max_position_embeddings", rope.original_max_position_embeddings, size(),
        "llama3 only; by default 8192.");
  t.key("model.dropout", c.dropout, below_one(),
        "On the embeddings and both residual branches; never taken from model.from.");
  t.key("model.attention_dropout", c.attention_dropout, below_one(), "On the attention probabilities.");
  t.key("model.recompute", c.recompute, one_of({"none", "selective", "full"}),
        "Saves memory by redoing norms and activations, or whole layers, in the backward pass. Changes no "
        "result.")
      .may_change();
  t.key("model.sample_prompt", c.sample_prompt, maybe(text("text")),
        "A finished run prints how the model continues this.")
      .may_change();
  t.key("model.sample_tokens", c.sample_tokens, integer(1, kLargestSize), "The most tokens in that sample.")
      .may_change();
}

}  // namespace trainer
