// A chosen and a rejected answer. Their prompt may be implicit, as what they both start with.
#include <fmt/format.h>

#include "trainer/data/records/shape.h"

namespace trainer {
namespace {

Example read_preference(DataRecord& record) {
  const char* name = record.is_list_of_objects("chosen") ? "messages" : "text";
  throw SettingsError(
      fmt::format("this is a preference record, and there is no objective that compares two answers. To "
                  "train on the chosen "
                  "one alone, give the source fields: {{{}: {}}}",
                  record.is_present("prompt") ? "completion" : name, record.spelling("chosen")));
}

}  // namespace

RecordShape preference_shape() {
  return {.name = "preference",
          .required = {"chosen", "rejected"},
          .optional = {"prompt", "system", "tools", "chat_template_kwargs"},
          .read = read_preference};
}

}  // namespace trainer
