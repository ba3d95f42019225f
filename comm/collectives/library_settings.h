// Sets the environment variables through which UCX, UCC and NCCL take their settings.
#pragma once

#include <cstdlib>
#include <string>

#include "core/error.h"

namespace trainer {

// Overrides the user's value, for a setting that correct results depend on.
inline void force_setting(const char* name, const std::string& value) {
  ensure(::setenv(name, value.c_str(), /*replace=*/1) == 0, "cannot set an environment variable");
}

// A value that the user has set stays.
inline void default_setting(const char* name, const std::string& value) {
  if (std::getenv(name) == nullptr) force_setting(name, value);
}

}  // namespace trainer
