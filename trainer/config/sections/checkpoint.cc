#include "trainer/config/sections/checkpoint.h"

#include <fmt/format.h>

#include "trainer/config/config.h"
#include "trainer/config/key_table.h"
#include "trainer/config/suggest.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, CheckpointSection& c) {
  t.key("checkpoint.every_n_steps", c.every_n_steps, maybe(integer(1)), "Steps between checkpoints.")
      .may_change();
  t.key("checkpoint.every_minutes", c.every_minutes, non_negative(), "Time between checkpoints; 0 is off.")
      .may_change();
  t.key("checkpoint.keep_last", c.keep_last, integer(1), "Older checkpoints are deleted.").may_change();
  t.key("checkpoint.at_end", c.at_end, boolean(), "false leaves out the final checkpoint, for benchmarks.")
      .may_change();
  t.fixed("checkpoint.from", "null", "To start from a checkpoint's weights, use model.from.");
  t.keys.back().write = [] { return Node{}; };
  t.key("checkpoint.allow_changes", c.allow_changes, text_list("a list of keys or sections"),
        "What may differ from the saved run.")
      .may_change();
}

void settle(CheckpointSection& c, Config& config) {
  const std::vector<Key> keys = keys_of(config);
  for (const std::string& name : c.allow_changes) {
    if (!is_key_or_section(name, keys)) {
      config.refuse("checkpoint.allow_changes",
                    fmt::format("names the unknown key \"{}\"; {}", name, suggest_key(name, {}, keys)));
    }
  }
}

}  // namespace trainer
