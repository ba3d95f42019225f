// The error of a repository that cannot be had, where a copy in the cache would serve instead.
#pragma once

#include <cstdint>
#include <string>

#include "core/error.h"

namespace trainer::hub {

// The message gives the cause and the way out. The caller puts the user's name for the repository before it.
class Unavailable : public Error {
 public:
  enum class Cause : uint8_t {
    kUnknownName,  // Nothing shows that the repository exists, so its name may be a mistyped path.
    kRefused,      // The repository exists, but the user must do something first.
    kHubFailure,   // A later try may work.
  };

  Unavailable(const std::string& message, Cause cause)
      : Error(message, cause == Cause::kHubFailure ? ExitStatus::kFailed : ExitStatus::kBadInput),
        cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

}  // namespace trainer::hub
