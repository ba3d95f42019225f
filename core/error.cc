#include "core/error.h"

#include <fmt/format.h>

namespace trainer {

ExitStatus exit_status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->status() : ExitStatus::kFailed;
}

void throw_internal_error(const char* what, const std::source_location& place) {
  throw Error(fmt::format("internal error at {}:{}: {}", place.file_name(), place.line(), what));
}

}  // namespace trainer
