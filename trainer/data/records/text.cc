// A document, all of which is in the loss.
#include "trainer/data/records/shape.h"

namespace trainer {
namespace {

Example read_text(DataRecord& record) { return Document{record.text("text")}; }

}  // namespace

RecordShape text_shape() { return {.name = "text", .required = {"text"}, .read = read_text}; }

}  // namespace trainer
