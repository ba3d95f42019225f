// A context, its possible endings, and the index of the right one.
#include <fmt/format.h>

#include "trainer/data/records/shape.h"

namespace trainer {
namespace {

Example read_multiple_choice(DataRecord& record) {
  throw SettingsError(
      fmt::format("this is a multiple-choice record, which can be neither trained on nor scored as it is. To "
                  "take one of its "
                  "fields as text, give the source fields: {{text: {}}}",
                  record.spelling("context")));
}

}  // namespace

RecordShape multiple_choice_shape() {
  return {
      .name = "multiple-choice", .required = {"context", "choices", "label"}, .read = read_multiple_choice};
}

}  // namespace trainer
