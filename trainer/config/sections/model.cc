#include "trainer/config/sections/model.h"

#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, ModelSection& c) {
  t.key("model.arch", c.arch, maybe(one_of({"gpt2"})), "By default gpt2, or that of model.from.");
  t.key("model.from", c.from, maybe(text("a path")),
        "A Hugging Face folder, run or checkpoint that gives the shape and the initial weights.");
  t.key("model.num_layers", c.num_layers, maybe(integer(1, 4096)), "Required without model.from.");
  t.key("model.hidden_size", c.hidden_size, maybe(integer(1, 65536)), "Required without model.from.");
  t.key("model.num_attention_heads", c.num_attention_heads, size(), "Required without model.from.");
  t.key("model.num_key_value_heads", c.num_key_value_heads, size(), "gpt2 has one per attention head.");
  t.key("model.ffn_hidden_size", c.ffn_hidden_size, size(), "By default 4 times hidden_size.");
  t.key("model.vocab_size", c.vocab_size, size(),
        "By default the tokenizer's; token files without one need it.");
  t.key("model.max_position_embeddings", c.max_position_embeddings, size(), "By default data.seq_length.");
  t.key("model.bias", c.bias, maybe(boolean()), "Biases in linear layers and norms; by default true.");
  t.key("model.tie_embeddings", c.tie_embeddings, maybe(boolean()),
        "The head shares the token embedding; by default true.");
  t.key("model.dropout", c.dropout, below_one(),
        "On the embeddings and both residual branches; never taken from model.from.");
  t.key("model.attention_dropout", c.attention_dropout, below_one(), "On the attention probabilities.");
  t.fixed("model.recompute", "none", "Activations are kept, not recomputed.").may_change();
}

}  // namespace trainer
