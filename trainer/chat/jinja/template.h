// Renders Jinja as transformers sets it up for chat templates: in an immutable sandbox, with trim_blocks,
// lstrip_blocks, loop controls, `generation` blocks, `tojson`, `raise_exception` and `strftime_now`.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainer/chat/jinja/value.h"

namespace trainer::jinja {

struct Program;

using Variables = std::vector<std::pair<std::string, Value>>;

// Threads may share a template. Its InputErrors name the line, and no file.
class Template {
 public:
  explicit Template(std::string_view source);

  // Of two variables with one name, the later counts.
  Text render(const Variables& variables, Budget budget = {}) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace trainer::jinja
