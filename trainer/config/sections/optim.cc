#include "trainer/config/sections/optim.h"

#include "trainer/config/config.h"
#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

namespace {

ValueType<std::pair<double, double>> betas() {
  return {"two numbers from 0 to below 1",
          [](const Node& node) -> std::optional<std::pair<double, double>> {
            const auto values = read_list(node, below_one());
            if (!values || values->size() != 2) return std::nullopt;
            return std::pair(values->front(), values->back());
          },
          [](const auto& value) {
            return write_list<double>({value.first, value.second}, write_scalar<double>);
          }};
}

}  // namespace

void declare(KeyTable& t, OptimSection& c) {
  t.key("optim.name", c.name, one_of({"adam", "adamw"}), "As in torch.optim.");
  t.key("optim.lr", c.lr, maybe(non_negative()), "The peak learning rate; required for training.");
  t.key("optim.betas", c.betas, betas(), "Decay rates of the two moments.");
  t.key("optim.eps", c.eps, positive(), "Added to the root of the second moment.");
  t.key("optim.weight_decay", c.weight_decay, maybe(non_negative()),
        "By default 0 for adam and 0.01 for adamw. Biases and norms take none.");
}

void settle(OptimSection& c, Config& config) {
  if (config.trains && !c.lr) config.refuse("optim.lr", "is required: a number from 0 up");
  if (!c.weight_decay) c.weight_decay = c.name == "adamw" ? 0.01 : 0.0;
}

}  // namespace trainer
